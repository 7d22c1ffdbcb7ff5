# Writes R's copies of the built-in data sets as CSV, with their types and levels as JSON.
# Run by export_datasets.py.
folder <- commandArgs(trailingOnly = TRUE)[1]

fetch <- function(name, package) {
  data(list = name, package = package, envir = environment())
  get(name)
}

nci60 <- fetch("NCI60", "ISLR")
genes <- setNames(as.data.frame(nci60$data), paste0("g", seq_len(ncol(nci60$data))))
sets <- list(
  sleepstudy = fetch("sleepstudy", "lme4"),
  cbpp = fetch("cbpp", "lme4"),
  Boston = fetch("Boston", "MASS"),
  Cars93 = fetch("Cars93", "MASS"),
  biopsy = fetch("biopsy", "MASS"),
  USArrests = cbind(State = rownames(USArrests), USArrests),
  iris = iris,
  diamonds = fetch("diamonds", "ggplot2"),
  gapminder = fetch("gapminder", "gapminder"),
  Smarket = fetch("Smarket", "ISLR"),
  NCI60 = cbind(labs = nci60$labs, genes),
  LetterRecognition = fetch("LetterRecognition", "mlbench")
)

for (name in names(sets)) {
  set <- as.data.frame(sets[[name]])
  types <- lapply(set, function(x) if (is.factor(x)) as.list(levels(x)) else typeof(x))
  jsonlite::write_json(types, file.path(folder, paste0(name, ".json")), auto_unbox = TRUE)
  set[] <- lapply(set, function(x) if (is.double(x)) ifelse(is.na(x), NA, sprintf("%.17g", x)) else x)
  write.csv(set, file.path(folder, paste0(name, ".csv")), row.names = FALSE, na = "")
}
