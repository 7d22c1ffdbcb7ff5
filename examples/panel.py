"""From a panel to a paper's table and plot: do people live longer as their country grows richer?

The data follow each country every five years from 1952 to 2007 (Gapminder Foundation, CC0).
"""

import polars as pl

import betahat as bh

panel = bh.dataset("gapminder").filter(pl.col("continent") != "Oceania")  # It has two countries.
panel = panel.with_columns(doublings=pl.col("gdpPercap").log(2))

pooled = bh.lm("lifeExp ~ doublings + log(pop)", panel).with_vcov("~ country")
models = {
    "Pooled": pooled,
    "Within": pooled.update(". ~ . | country"),
    "Two-way": pooled.update(". ~ . | country + year"),
    "Regional": pooled.update(". ~ . | country + continent^year"),
}
table = bh.regression_table(
    models,
    omit="(Intercept)",
    rename={"doublings": "Income per head (log 2)", "log(pop)": "Population (log)"},
    title="Life expectancy in years, 1952-2007",
    notes="Data: Gapminder Foundation.",
)
print(table)
table.save("life_expectancy.docx")
table.save("life_expectancy.tex")

# The factors take out each country's level and each continent's trend. What is left is still an
# association: health may raise incomes too.
by_continent = models["Regional"].update(". ~ . + doublings:continent")
print(bh.anova(models["Regional"], by_continent))
effects = bh.marginal_effects(by_continent, "doublings", by="continent")
print(effects)
effects.plot().savefig("life_expectancy.png", dpi=150)
print("Wrote life_expectancy.docx, .tex and .png.")
