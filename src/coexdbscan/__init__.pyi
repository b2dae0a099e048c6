from .api.result import open_result as open_result
from .api.run import dry_run as dry_run
from .api.run import rollback as rollback
from .api.run import run as run
from .core.constraints.builtin import LocalSlope as LocalSlope
from .core.constraints.builtin import MaxDifference as MaxDifference
from .core.constraints.builtin import MSEChange as MSEChange
from .core.constraints.builtin import ResidualRatio as ResidualRatio
from .core.constraints.builtin import SameFit as SameFit
from .core.constraints.kinds import AdmitConstraint as AdmitConstraint
from .core.constraints.kinds import AtLeast as AtLeast
from .core.constraints.kinds import CorePredicate as CorePredicate
from .core.constraints.kinds import Dim as Dim
from .core.constraints.kinds import Dims as Dims
from .core.constraints.kinds import ExpandConstraint as ExpandConstraint
from .core.constraints.kinds import MergeConstraint as MergeConstraint
from .core.constraints.kinds import PairConstraint as PairConstraint
from .core.estimator import CoExDBSCAN as CoExDBSCAN
from .core.farm.estimator import BacteriaFarm as BacteriaFarm
from .errors import CoExDBSCANError as CoExDBSCANError
from .pipeline.forecast import Forecast as Forecast
from .pipeline.rollback import Rollback as Rollback

__version__: str
