"""A line of life expectancy against time for each country, and the countries that it fails."""

import polars as pl

import betahat as bh

gapminder = bh.dataset("gapminder")
fits = bh.fit_by(bh.LM("lifeExp ~ year"), gapminder, by=["continent", "country"])

print(f"{len(fits)} fits. Years of life gained per decade, by continent:")
slopes = fits.tidy().filter(term="year")
print(slopes.group_by("continent").agg(median=10 * pl.col("estimate").median()).sort("median"))

print("Where a straight line fits worst:")
print(fits.glance().sort("r_squared").select("continent", "country", "r_squared").head(5))

print("The years furthest below their country's line:")
print(fits.augment().sort("resid").select("country", "year", "lifeExp", "fitted").head(3))

print(fits["Africa", "Rwanda"].summary())
