"""Wrangling is polars' job: pivot, summarise and join, then hand the table to a model."""

import polars as pl

import betahat as bh

gapminder = bh.dataset("gapminder")

# tidyr's pivot_wider: a row per country, and a column per year.
life = gapminder.pivot("year", index="country", values="lifeExp")
gains = life.select("country", start="1952", gain=pl.col("2007") - pl.col("1952"))

# dplyr's group_by and summarise.
income = pl.col("gdpPercap").sort_by("year")
economies = gapminder.group_by("country", "continent").agg(
    doublings=(income.last() / income.first()).log(2)
)

# dplyr's left_join. `validate` refuses a join that would repeat rows.
countries = gains.join(economies, on="country", how="left", validate="1:1")
print(countries.sort("gain", descending=True).head(3))

fit = bh.lm("gain ~ start + doublings + continent", countries)
print(fit.summary())
print(f"\nEach doubling of income goes with {fit.coef['doublings']:.1f} more years of life.")

# Results are tables too. tidyr's pivot_longer suits them for plotnine.
print(fit.augment().sort("resid").head(3).unpivot(["gain", "fitted"], index="country"))
