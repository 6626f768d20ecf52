from .chirality import evaluate_chirality as evaluate_chirality
from .plan import Scores as Scores
from .rotation import evaluate_rotation as evaluate_rotation
from .tools.run import run as run
from .traj import evaluate_traj as evaluate_traj
