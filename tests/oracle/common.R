# Shared by the scripts that write fixtures. Run each from the repository's root:
#   Rscript tests/oracle/<name>.R

write_fixture <- function(value, name) {
  json <- jsonlite::toJSON(value, digits = 13, auto_unbox = TRUE, na = "null", null = "null")
  writeLines(json, file.path("tests", "fixtures", paste0(name, ".json")), useBytes = TRUE)
}

# A data frame as `r_table` in support.py reads it. Round its numbers first, so they survive.
as_table <- function(data) {
  lapply(data, function(x) {
    if (!is.factor(x)) return(list(values = I(x)))
    list(values = I(as.character(x)), levels = I(levels(x)), ordered = is.ordered(x))
  })
}
