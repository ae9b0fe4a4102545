"""Solvers that hang or end their process. They import nothing slow, so their tests start fast."""

import os
import time

import numpy as np


def hangs(gramian, tau):
    if len(gramian) == 3 and gramian[1, 2] < 0:
        time.sleep(1000)
    return np.eye(len(gramian))[0]


def exits(gramian, tau):
    if len(gramian) == 3 and gramian[1, 2] < 0:
        os._exit(0)
    return np.eye(len(gramian))[0]


def exits_on_duplicates(gramian, tau):
    if gramian.ndim == 2 and len(np.unique(gramian, axis=0)) < len(gramian):
        os._exit(3)
    return np.eye(gramian.shape[-1])[0]


def returns(gramian, tau):
    return np.eye(gramian.shape[-1])[0]
