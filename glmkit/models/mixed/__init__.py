"""Mixed models: `lmer`, `glmer` and `glmer_nb`."""
