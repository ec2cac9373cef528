# Write the data sets that come from R packages: Rscript datasets/export.R
export <- function(name, package) {
  data(list = name, package = package, envir = environment())
  write.csv(get(name), file.path("datasets", paste0(tolower(name), ".csv")),
            row.names = FALSE, quote = FALSE)
}

export("betablocker", "flexmix")
export("bioChemists", "pscl")
export("birthwt", "MASS")
export("Insurance", "MASS")
