source("tests/oracle/common.R")
set.seed(1)
plain <- function(x) unname(as.matrix(x))
parts <- function(points, names) lapply(points[names], plain)

arrests <- lapply(c(scaled = TRUE, unscaled = FALSE), function(scaled) {
  fit <- prcomp(USArrests, scale. = scaled)
  list(sdev = fit$sdev, loadings = plain(fit$rotation), scores = plain(fit$x[1:10, ]))
})

# Petal.Width and Species are supplementary, as are three rows.
flowers <- lapply(c(scaled = TRUE, unscaled = FALSE), function(scaled) {
  fit <- FactoMineR::PCA(iris[seq(1, 150, 5), ], scale.unit = scaled, quanti.sup = 4,
                         quali.sup = 5, ind.sup = c(2, 15, 30), graph = FALSE)
  list(eigenvalues = plain(fit$eig),
       variables = parts(fit$var, c("coord", "cor", "cos2", "contrib")),
       individuals = parts(fit$ind, c("coord", "cos2", "contrib")),
       supplementary = parts(fit$quanti.sup, c("coord", "cor", "cos2")),
       supplementary_levels = setNames(parts(fit$quali.sup, c("coord", "cos2", "v.test")),
                                       c("coord", "cos2", "v_test")),
       supplementary_individuals = parts(fit$ind.sup, c("coord", "cos2")))
})

air <- airquality[1:25, 1:4]
filled <- suppressWarnings(FactoMineR::PCA(air, graph = FALSE))

boston <- MASS::Boston[setdiff(names(MASS::Boston), "black")]
factors <- function(data, count, rotation) {
  fit <- function(...) factanal(data, count, rotation = rotation, ...,
                                control = list(opt = list(factr = 1000, maxit = 1000)))
  thomson <- fit(scores = "regression")
  list(factors = count, rotation = rotation, loadings = plain(unclass(thomson$loadings)),
       uniquenesses = unname(thomson$uniquenesses), statistic = thomson$STATISTIC,
       df = thomson$dof, p_value = thomson$PVAL, regression = plain(thomson$scores[1:4, ]),
       bartlett = plain(fit(scores = "Bartlett")$scores[1:4, ]))
}

methods <- c("ward.D", "ward.D2", "single", "complete", "average", "mcquitty", "median", "centroid")
trees <- function(d) sapply(methods, simplify = FALSE, function(method) {
  tree <- hclust(d, method)
  list(heights = tree$height, order = tree$order - 1, cut = unname(cutree(tree, 5)) - 1,
       cophenetic = head(as.vector(cophenetic(tree)), 40))
})
grid <- as.data.frame(matrix(sample(0:3, 120, TRUE), 40))
crabs <- MASS::crabs[4:8]
survey <- data.frame(lapply(esoph, as.numeric))

mixed <- data.frame(x = c(1.5, 2, NA, 7, 3, 4), same = 2, g = factor(c("a", "b", "c", "a", NA, "c")),
                    o = ordered(c("lo", "hi", "mid", "lo", "hi", NA), c("lo", "mid", "hi")))
metrics <- c("euclidean", "manhattan", "maximum")
distances <- function(x) sapply(metrics, function(m) as.vector(dist(x, m)), simplify = FALSE)

optimum <- function(x, k) kmeans(x, k, nstart = 2000, iter.max = 100)$tot.withinss
widths <- cluster::silhouette(cutree(hclust(dist(USArrests)), 7), dist(USArrests))

write_fixture(list(
  arrests = arrests, flowers = flowers, air = as_table(air),
  filled = list(eigenvalues = unname(filled$eig[, 1]), scores = plain(filled$ind$coord)),
  indicators = prcomp(model.matrix(~ 0 + Sepal.Width + Species, iris), scale. = TRUE)$sdev,
  cars = as_table(mtcars),
  factors = list(
    cars = list(factors(mtcars, 1, "varimax"), factors(mtcars, 3, "none"),
                factors(mtcars, 3, "varimax"), factors(mtcars, 3, "promax")),
    boston = list(factors(boston, 2, "promax"), factors(boston, 4, "varimax"))),
  grid = as_table(grid),
  trees = list(arrests = trees(dist(scale(USArrests))), iris = trees(dist(iris[1:4])),
               grid = trees(dist(grid, "manhattan"))),
  ties = list(crabs = list(data = as_table(crabs), order = hclust(dist(crabs, "maximum"), "single")$order - 1),
              survey = list(data = as_table(survey), order = hclust(dist(scale(survey)))$order - 1)),
  distances = list(
    complete = c(distances(USArrests[1:8, ]),
                 list(correlation = as.vector(as.dist(1 - cor(t(USArrests[1:8, ])))))),
    gaps = distances(air[1:12, ]), scaled_gaps = as.vector(dist(scale(air[1:12, ]))),
    mixed = as_table(mixed), gower = as.vector(cluster::daisy(mixed, "gower"))),
  optima = list(iris = sapply(2:8, optimum, x = iris[1:4]),
                arrests = sapply(2:8, optimum, x = scale(USArrests)),
                boston = sapply(2:8, optimum, x = scale(boston)),
                nci60 = sapply(2:6, optimum, x = prcomp(ISLR::NCI60$data, scale. = TRUE)$x)),
  silhouette = list(neighbors = widths[, 2] - 1, widths = widths[, 3])
), "unsupervised")
