"""Principal components of a small table, and of one with far more columns than rows."""

import betahat as bh

arrests = bh.dataset("USArrests")
fit = bh.pca(arrests)
print(fit.summary())

states = fit.individuals
print("\nThe states that shape the first component most:")
for row in states.contrib[:, 0].argsort()[::-1][:4]:
    print(f"  {states.names[row]:<14} score {states.coord[row, 0]:5.2f}", end="")
    print(f", {states.contrib[row, 0]:.1f}% of its variance")

unscaled = bh.pca(arrests, scale=False)
print(f"\nUnscaled, Assault alone makes {unscaled.variables.contrib[1, 0]:.0f}% of the first axis.")
print(f"Alabama is {arrests.row(0)[1:]}, and from two components {fit.reconstruct(2)[0].round(1)}.")

genes = bh.pca(bh.dataset("NCI60"), components=0.9, supplementary="labs")
first, second = genes.eigenvalues["percent"][:2]
print(f"\nNCI60 has {genes.nobs} cell lines and {len(genes.names):,} genes.")
print(f"Its first components hold {first:.1f}% and {second:.1f}%; {genes.components} reach 90%.")
cancers = genes.supplementary_levels
apart = abs(cancers.v_test[:, 0]).argmax()
print(f"The type that stands out most on the first is {cancers.names[apart].removeprefix('labs')}.")
