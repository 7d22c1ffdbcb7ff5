from .core.fit import Fit as Fit
from .core.null import Null as Null
from .core.null import null as null
from .core.spec import Spec as Spec
from .core.storage import load as load
from .data.datasets import dataset as dataset
from .data.reading import read as read
from .data.skim import skim as skim
from .formula.design import model_matrix as model_matrix
from .linear.glm import GLM as GLM
from .linear.glm import glm as glm
from .linear.inference.anova import anova as anova
from .linear.inference.hypotheses import linear_hypothesis as linear_hypothesis
from .linear.inference.pairwise import tukey as tukey
from .linear.inference.variance import vif as vif
from .linear.lm import LM as LM
from .linear.lm import lm as lm
from .linear.multinom import Multinom as Multinom
from .linear.multinom import multinom as multinom
from .linear.penalized.cv_glmnet import CVGlmnet as CVGlmnet
from .linear.penalized.cv_glmnet import cv_glmnet as cv_glmnet
from .linear.penalized.glmnet import Glmnet as Glmnet
from .linear.penalized.glmnet import glmnet as glmnet
from .runtime.errors import BetahatError as BetahatError
from .runtime.errors import BetahatWarning as BetahatWarning
from .runtime.errors import ConvergenceWarning as ConvergenceWarning
from .runtime.errors import DataError as DataError
from .runtime.errors import FormulaError as FormulaError
from .runtime.errors import ModelFileError as ModelFileError
from .runtime.errors import OptionError as OptionError
from .runtime.errors import SeparationWarning as SeparationWarning
from .runtime.threads import set_threads as set_threads
from .workflow.comparison import compare as compare
from .workflow.splitting import split as split
from .workflow.validation import cv as cv

__version__: str
__all__: list[str]
