"""All that the referee and the built-in targets say of one step, for `pcd explain` to present.

Each function calls targets, so give it to an executor.
"""

from ._other import account_of_case
from ._replies import Reply
from ._step import StepAccount, account_of_step

__all__ = ["Reply", "StepAccount", "account_of_case", "account_of_step"]
