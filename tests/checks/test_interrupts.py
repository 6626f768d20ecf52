"""An interrupt ends a run even if it lands where Python ignores exceptions."""

import ctypes
import os
import signal
import sys
import time

import numba
import numpy as np
import pytest
from llvmlite import binding as llvm

from threedcs_common.interrupts import handling_interrupts

SIGNALS = pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGTERM])


@pytest.fixture(autouse=True)
def ctrl_c_is_heeded():
    earlier_handler = signal.signal(signal.SIGINT, signal.default_int_handler)  # Background jobs ignore it.
    yield
    signal.signal(signal.SIGINT, earlier_handler)


def run_until_interrupted(step):
    """Take the step, and then idle as a run does that waits for a file. It gives up rather than hang."""
    with handling_interrupts():
        step()
        for _ in range(6000):
            time.sleep(0.01)


def compile_with_callback(callback):
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    module = llvm.parse_assembly("define void @nothing() { ret void }")
    engine = llvm.create_mcjit_compiler(module, llvm.Target.from_default_triple().create_target_machine())
    engine.set_object_cache(getbuffer_func=callback)
    engine.finalize_object()


@SIGNALS
def test_an_interrupt_waits_for_the_end_of_a_callback_of_the_compiler(stop):
    finished = []

    def callback(module):
        signal.raise_signal(stop)
        finished.append(True)

    with pytest.raises(KeyboardInterrupt):
        run_until_interrupted(lambda: compile_with_callback(callback))
    assert finished == [True]


@pytest.mark.skipif(os.name != "posix", reason="the kernel sends the signal through the C library")
def test_an_interrupt_during_a_kernel_waits_until_its_arrays_are_returned():
    send = ctypes.CFUNCTYPE(ctypes.c_int, ctypes.c_int)(("raise", ctypes.CDLL(None)))

    @numba.njit
    def kernel(signal_number):
        send(signal_number)
        return np.empty(1), np.empty(2)

    with pytest.raises(KeyboardInterrupt):
        run_until_interrupted(lambda: kernel(int(signal.SIGINT)))


@SIGNALS
def test_an_interrupt_in_a_finalizer_is_not_lost(stop):
    class Garbage:
        def __del__(self):
            signal.raise_signal(stop)

    with pytest.raises(KeyboardInterrupt):
        run_until_interrupted(Garbage)


def test_other_ignored_exceptions_are_still_reported(monkeypatch):
    class Garbage:
        def __del__(self):
            raise ValueError

    reported = []
    monkeypatch.setattr(sys, "unraisablehook", lambda ignored: reported.append(ignored.exc_type))
    with handling_interrupts():
        Garbage()
    assert reported == [ValueError]


def test_a_background_job_goes_on_ignoring_ctrl_c():
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    with handling_interrupts():
        assert signal.getsignal(signal.SIGINT) is signal.SIG_IGN


def test_the_earlier_handlers_come_back():
    def handlers():
        return signal.getsignal(signal.SIGINT), signal.getsignal(signal.SIGTERM), sys.unraisablehook

    before = handlers()
    with handling_interrupts():
        assert handlers() != before
    assert handlers() == before
