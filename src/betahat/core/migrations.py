"""Bringing the JSON of a model file up to the current format, one version at a time."""

from collections.abc import Callable
from typing import Any, TypeAlias

from betahat.formula.syntax import quoted
from betahat.runtime.records import require

FORMAT_VERSION = 2
Fields: TypeAlias = dict[str, Any]

# Version 1 named each record by its class.
_TAGS_OF_CLASSES = dict(
    pair.split("=")
    for pair in """
    Between=Between Blueprint=blueprint Boost=boost BoostFit=boost.fit CVGlmnet=cv_glmnet
    CVGlmnetFit=cv_glmnet.fit ChosenColumns=columns ClusterAgreement=compare_clusters
    ColumnModel=imputer.column Computed=Pipeline.computed Cutoff=Cutoff CutoffFit=Cutoff.fit
    Dendrogram=hclust Dist=dist Dropped=dropped Ensemble=tree.nodes FactorFit=factor_analysis
    Forest=forest ForestFit=forest.fit Forward=forward ForwardFit=forward.fit GLM=glm GLMFit=glm.fit
    Glmnet=glmnet GlmnetFit=glmnet.fit GroupOutcome=fit_by.outcome GroupedFit=fit_by
    Groups=fit_by.groups Imputation=Impute.learned Impute=Impute Imputer=imputer KChoice=choose_k
    KMeansFit=kmeans KNN=knn KNNFit=knn.fit KeyColumn=fit_by.key LM=lm LMFit=lm.fit
    Machines=svm.machines Moments=glmnet.cross_products Multinom=multinom MultinomFit=multinom.fit
    NodeFigures=tree.node_figures Null=null NullFit=null.fit PCA=PCA PCAFit=pca
    Perceptron=perceptron PerceptronFit=perceptron.fit Pipeline=Pipeline PipelineFit=Pipeline.fit
    Projection=pca.projection Rotation=PCA.learned SVM=svm SVMFit=svm.fit SVMScaling=svm.scaling
    Scale=Scale Scaling=Scale.learned Select=Select Selection=Select.learned Silhouette=silhouette
    Step=step StepFit=step.fit Threshold=threshold ThresholdFit=threshold.fit Training=training
    Tree=tree TreeFit=tree.fit Tuned=Tuned TunedFit=Tuned.fit Variable=variable
    """.split()  # noqa: SIM905
)


def migrated(model: Any, version: int) -> Any:
    require(version >= 1, "version")
    for migration in _MIGRATIONS[version - 1 :]:
        model = _each_record(migration, model)
    return model


def _each_record(migration: Callable[[str, Fields], Any], value: Any) -> Any:
    """From the innermost out."""
    if isinstance(value, list):
        return [_each_record(migration, item) for item in value]
    if not isinstance(value, dict):
        return value
    match value:
        case {"record": str(tag), "fields": dict(fields)}:
            return migration(tag, {name: _each_record(migration, v) for name, v in fields.items()})
    return {key: _each_record(migration, item) for key, item in value.items()}


def _record(tag: str, **fields: Any) -> Any:
    return {"record": tag, "fields": fields}


def _from_version_1(name: str, fields: Fields) -> Any:
    tag = _TAGS_OF_CLASSES[name]
    if tag in ("lm.fit", "glm.fit"):
        fields["factor"] = _record("gram_factor", triangle=fields.pop("r_factor"))
    if tag == "multinom.fit":
        fields["log_lik"] = -fields["deviance"] / 2
    if tag in ("glmnet.fit", "cv_glmnet.fit"):
        fields["cross_products"] = fields.pop("moments")
    if tag == "columns":
        fields["factors"] = [
            _record("variable", label=quoted(column), columns=[column], levels=levels)
            for column, levels in fields.pop("levels")["dict"]
        ]
    return {"record": tag, "fields": fields}


_MIGRATIONS = (_from_version_1,)
