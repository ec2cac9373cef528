"""Families and links as plain values, for saved files."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from glmkit.errors import GlmkitError
from glmkit.families import catalogue
from glmkit.families.family import Family
from glmkit.families.links import LINKS, Link, as_link, power
from glmkit.families.naming import as_family


def saved_link(link: Link) -> dict[str, Any]:
    own = LINKS.get(link.name) is not link and link.exponent is None
    return {"name": link.name, "power": link.exponent, "own": own}


def restored_link(saved: Mapping[str, Any], given: Link | None) -> Link:
    if not saved["own"]:
        return as_link(saved["name"]) if saved["name"] in LINKS else power(saved["power"])
    if not isinstance(given, Link) or given.name != saved["name"]:
        raise GlmkitError(
            f"The model has your own link {saved['name']!r}, and code is never saved. Pass it "
            "again, as link=."
        )
    return given


def saved_family(family: Family) -> dict[str, Any]:
    """Give the family's name and link, and the parameter of one from the catalogue."""
    return {
        "name": family.name,
        "link": saved_link(family.link),
        "fixed_dispersion": family.fixed_dispersion,
        **family.arguments,
    }


def restored_family(saved: Mapping[str, Any], given: Link | None) -> Family:
    """Rebuild a family from the catalogue."""
    link = restored_link(saved["link"], given)
    if "theta" in saved:
        family = catalogue.negative_binomial(saved["theta"], link)
        return replace(family, fixed_dispersion=saved["fixed_dispersion"])
    if "variance" in saved:
        return catalogue.quasi(link, saved["variance"])
    if "power" in saved:
        return catalogue.tweedie(saved["power"], link)
    return replace(as_family(saved["name"]), link=link)
