# One small table, saved in each way that R can save it. Run from the project's root.
folder <- "tests/fixtures/files"
path <- function(name) file.path(folder, name)
d <- data.frame(
  y = c(1.5, 2.25, NA, 1234.567, -5, 6e-20),
  count = c(1L, NA, 3L, 4L, 5L, 60000L),
  cover = factor(c("None", "Part", "Full", NA, "None", "Full"), c("None", "Part", "Full")),
  note = c("a b", "x, y", "say \"hi\"", "p;q", NA, "Zo\u00eb"),
  ok = c(TRUE, FALSE, NA, TRUE, TRUE, FALSE),
  day = as.Date("2024-01-30") + c(0:4, NA),
  row.names = c("ash", "elm", "fir", "oak", "box", "yew")
)
write.csv(d, path("write_csv.csv"), fileEncoding = "UTF-8")
write.csv2(d, path("write_csv2.csv"), fileEncoding = "UTF-8")
write.table(d, path("write_table.txt"), fileEncoding = "UTF-8")
write.table(d, path("write_table_tabs.tsv"), sep = "\t", quote = FALSE, fileEncoding = "UTF-8")
saveRDS(d, path("frame.rds"))
saveRDS(tibble::as_tibble(transform(d, cover = as.ordered(cover))), path("tibble.rds"))
saveRDS(1:3, path("vector.rds"))
other <- data.frame(at = as.POSIXct("2024-01-30 10:30:00", tz = "UTC") + 0:1, z = scale(1:2))
twice <- compiler::cmpfun(function(x) 2 * x)
model <- lm(y ~ count, d)
save(d, other, folder, twice, model, file = path("two.RData"))
classes <- data.frame(x = 1:3, x = c(4, 5, 6), check.names = FALSE)
classes$long <- bit64::as.integer64(c("9007199254740993", NA, "-7"))
classes$coded <- haven::labelled_spss(c(1, 9, 2), c(no = 1, yes = 2, refused = 9), na_values = 9)
classes$ranged <- haven::labelled_spss(c(10, -98, 30), na_range = c(-99, -1))
classes$sex <- haven::labelled(c("M", "F", "M"), c(Male = "M", Female = "F"))
classes$day <- structure(c(1, Inf, 3.5), class = "Date")
classes$span <- as.difftime(c(1, NA, 30), units = "hours")
classes$clock <- hms::hms(c(0, 90, NA))
classes$text <- c("NA", NA, iconv("Zo\u00eb", "UTF-8", "latin1"))
classes$sorted <- sort(c(3, 1, 2))
classes$unknown <- structure(1:3, class = "roman")
classes$items <- list(1, 2, 3)
saveRDS(classes, path("classes.rds"))
saveRDS(d, path("old.rds"), version = 2, compress = "xz")
saveRDS(d, path("ascii.rds"), ascii = TRUE, compress = "bzip2")
haven::write_xpt(d, path("frame.xpt"))
haven::write_dta(d, path("frame.dta"))
haven::write_sav(d, path("frame.sav"))
saveRDS(haven::read_sav(path("frame.sav")), path("labelled.rds"))
