import pytest

from nostray.shepherd.autopsy.stacks import demangle

NAMES = {
    "_ZN6EngineD2Ev": "Engine::~Engine",
    "_ZNSt6vectorIiSaIiEE9push_backERKi.isra.0": "std::vector::push_back",
    "_ZN12_GLOBAL__N_15drainEPv": "drain",
    "_ZN3app15Pool$LT$T$GT$4x4join17h0123456789abcdefE": "app::Pool<T>4x::join",
    "_RNvNtCs1a2B3_5myapp6worker3run": "myapp::worker::run",
    "__solver_MOD_step": "solver::step",
    "PMPI_Comm_split": "MPI_Comm_split",
    "mpi_allreduce_": "MPI_Allreduce",
    "mpi_helper": "mpi_helper",
    "pthread_cond_wait@@GLIBC_2.3.2": "pthread_cond_wait",
    "main.(*Server).Run": "main.(*Server).Run",
}


@pytest.mark.parametrize("symbol", NAMES)
def test_a_symbol_reads_as_in_its_source(symbol):
    assert demangle.demangle(symbol) == NAMES[symbol]


def test_without_the_cxx_runtime_the_names_are_still_picked_out(monkeypatch):
    monkeypatch.setattr(demangle, "_cxx_demangler", lambda: None)
    assert demangle.demangle("_ZN4pool6Worker4waitEi") == "pool::Worker::wait"
