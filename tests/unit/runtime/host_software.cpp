#include "runtime/keeper/container/host_software.hpp"

#include <catch2/catch.hpp>
#include <set>

using namespace brolga;
using namespace brolga::runtime;

namespace {

using Names = std::set<std::string>;

/// The host has all but /workspace. The container has /scratch and /usr/bin/gcc.
Names left_out(const Variables& job) {
    const PathTests tests{[](const std::string& path) {
                              return path.starts_with("/scratch") || path == "/usr/bin/gcc";
                          },
                          [](const std::string& path) { return !path.starts_with("/workspace"); }};
    Names names;
    for (const auto& [name, reason] : host_software_variables(job, "/usr/bin", tests)) {
        names.insert(name);
    }
    return names;
}

}  // namespace

TEST_CASE("a module's variables stay out, and the paths of data stay in") {
    CHECK(left_out({{"PATH", "/apps/hdf5/1.14/bin:/project/me/bin"},
                    {"LOADEDMODULES", "HDF5/1.14"},
                    {"LMOD_CMD", "/usr/share/lmod/libexec/lmod"},
                    {"BASH_FUNC_module%%", "() { :; }"},
                    {"BASH_FUNC_mine%%", "() { :; }"},
                    {"HDF5_DIR", "/apps/hdf5/1.14"},
                    {"H5_LIBRARY", "/apps/hdf5/1.14/lib/libhdf5.so"},
                    {"OPAL_PREFIX", "/apps/ompi"},
                    {"PROJECT_DIR", "/project/me"},
                    {"DATA", "/project/me/data"}}) == Names{"BASH_FUNC_module%%", "H5_LIBRARY",
                                                            "HDF5_DIR", "LMOD_CMD", "LOADEDMODULES",
                                                            "OPAL_PREFIX"});
}

TEST_CASE("conda's variables go together, unless its environment is mounted") {
    Variables job{{"CONDA_PREFIX", "/opt/conda"},
                  {"CONDA_DEFAULT_ENV", "base"},
                  {"CONDA_OVERRIDE_CUDA", "12"},
                  {"CFLAGS", "-isystem /opt/conda/include"},
                  {"FFLAGS", "-O2"}};
    CHECK(left_out(job) == Names{"CFLAGS", "CONDA_DEFAULT_ENV", "CONDA_PREFIX"});
    job["CONDA_PREFIX"] = "/scratch/conda";
    CHECK(left_out(job).empty());
}

TEST_CASE("a compiler stays if the container has it") {
    CHECK(left_out({{"CC", "gcc -O2"}, {"CXX", "icpx"}, {"FC", "/apps/bin/gfortran"}}) ==
          Names{"CXX", "FC"});
}

TEST_CASE("a search path stays if any of it is of use in the container") {
    CHECK(left_out({{"PYTHONPATH", "/apps/python:/scratch/src"}}).empty());
    CHECK(left_out({{"PYTHONPATH", "/apps/python:src"}}).empty());
    CHECK(left_out({{"PYTHONPATH", "/workspace/src"}}).empty());
    CHECK(left_out({{"PYTHONPATH", "/apps/python:/apps/more"}}) == Names{"PYTHONPATH"});
}
