# Write the data sets that come from R packages: Rscript datasets/export.R
export <- function(name, package, change = identity, file = name) {
  data(list = file, package = package, envir = environment())
  write.csv(change(get(name)), file.path("datasets", paste0(tolower(name), ".csv")),
            row.names = FALSE, quote = FALSE)
}

export("apistrat", "survey", file = "api", function(d) {
  d[c("stype", "api00", "ell", "meals", "mobility", "sch.wide", "pw", "fpc")]
})
export("betablocker", "flexmix")
export("bioChemists", "pscl")
export("birthwt", "MASS")
export("infert", "datasets", function(d) d[names(d) != "pooled.stratum"])
export("Insurance", "MASS")
# geepack numbers the patients from 1 in each centre.
export("respiratory", "geepack", function(d) transform(d, id = 100 * center + id))
export("sleepstudy", "lme4")
