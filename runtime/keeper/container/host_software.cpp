#include "runtime/keeper/container/host_software.hpp"

#include <fnmatch.h>

#include <algorithm>
#include <array>
#include <cctype>
#include <filesystem>
#include <set>

#include "base/text.hpp"

namespace brolga::runtime {

namespace {

constexpr const char* compilers =
    "@(CC|CXX|FC|F77|F90|F95|CPP|LD|AR|AS|RANLIB|NM|STRIP|CUDACXX|CUDAHOSTCXX|MPICC|"
    "MPICXX|MPIFC|MPIF77|MPIF90|OMPI_@(CC|CXX|FC)|MPICH_@(CC|CXX|FC))";

constexpr const char* software =
    "@(OPAL_@(PREFIX|*DIR)|@(PMIX|PRTE)_@(PREFIX|INSTALL_PREFIX)|MPI_@(HOME|ROOT|DIR)|"
    "I_MPI_@(ROOT|PMI_LIBRARY)|FI_PROVIDER_PATH|SSL_CERT_@(FILE|DIR)|@(REQUESTS|"
    "CURL)_CA_BUNDLE|GIT_@(SSL_CAINFO|EXEC_PATH)|OPENSSL_@(CONF|MODULES)|VIRTUAL_ENV|"
    "PYTHON@(HOME|PATH|STARTUP)|PYENV_ROOT|?(_)CONDA_@(PREFIX*|EXE|PYTHON_EXE|ROOT|"
    "BUILD_SYSROOT)|MAMBA_@(EXE|ROOT_PREFIX)|MODULESHOME|MODULEPATH*|MODULES_CMD|"
    "LMOD_@(CMD|DIR|PKG|ROOT)|SPACK_ROOT|EBROOT*|EBDEVEL*|BASH_ENV|CUDA_@(HOME|PATH|"
    "ROOT)|@(ROCM|HIP)_PATH|MKLROOT|@(JAVA|R)_HOME|R_LIBS*|PERL5LIB|"
    "JULIA_LOAD_PATH|GOROOT|@(C|LIBRARY_|C_INCLUDE_|CPLUS_INCLUDE_|PKG_CONFIG_|"
    "CMAKE_PREFIX_|MAN|HDF5_PLUGIN_|QT_PLUGIN_)PATH|GDAL_@(DATA|DRIVER_PATH)|PROJ_@(LIB|"
    "DATA)|TERMINFO)";

/// Variables and shell functions that name no path, and go when one that does has gone.
struct Family {
    const char* head;
    const char* members;
};
constexpr std::array families{
    Family{"CONDA_@(PREFIX|EXE)",
           "@(CONDA_@(DEFAULT_ENV|SHLVL|PROMPT_MODIFIER|BACKUP_*|TOOLCHAIN_*)|_CE_*|_CONDA_*|"
           "BASH_FUNC_?(__)@(conda|mamba)*)"},
    Family{"VIRTUAL_ENV", "VIRTUAL_ENV_PROMPT"},
    Family{"@(MODULESHOME|MODULES_CMD|LMOD_CMD)",
           "@(LOADEDMODULES*|_LMFILES_*|?(__)LMOD_*|?(__)MODULES_*|_ModuleTable*|"
           "BASH_FUNC_@(module|ml|_module_raw|switchml|scl)[!a-zA-Z0-9_]*)"},
    Family{"SPACK_ROOT", "BASH_FUNC_?(_)spack*"}};

/// Bash ends a function's name with "%%" or "()". RHEL's `which` passes options that only RHEL's
/// own program has.
constexpr const char* always_hosts = "BASH_FUNC_which??";

bool matches(const char* pattern, const std::string& name) {
    return fnmatch(pattern, name.c_str(), FNM_EXTMATCH) == 0;
}

std::string letters_of(std::string text) {
    std::erase_if(text, [](unsigned char letter) { return std::isalnum(letter) == 0; });
    std::transform(text.begin(), text.end(), text.begin(),
                   [](unsigned char letter) { return std::toupper(letter); });
    return text;
}

/// Tells the host's software by how the job's shell was set up, and so asks no filesystem.
class SoftwareSigns {
public:
    explicit SoftwareSigns(const Variables& job) {
        for (const std::string& module : split(value_or(job, "LOADEDMODULES"), ':')) {
            modules_.insert(letters_of(module.substr(0, module.find('/'))));
        }
        for (const char* name : {"PATH", "LD_LIBRARY_PATH"}) {
            for (const std::string& entry : split(value_or(job, name), ':')) {
                prefixes_.insert(std::filesystem::path(entry).parent_path());
            }
        }
    }

    bool fit(const std::string& name, const std::string& path) const {
        if (matches(software, name) || matches(compilers, name)) {
            return true;
        }
        // Such as HDF5_DIR, from the module hdf5/1.14.
        const size_t end = name.rfind('_');
        if (matches("*_@(HOME|ROOT|DIR|PREFIX|PATH|BASE|LIB|INC)", name) &&
            modules_.contains(letters_of(name.substr(0, end)))) {
            return true;
        }
        for (std::filesystem::path part = path; part.has_relative_path();
             part = part.parent_path()) {
            if (prefixes_.contains(part.parent_path()) &&
                matches("@(bin|sbin|lib|lib64|libexec|include)", part.filename())) {
                return true;
            }
        }
        return false;
    }

private:
    std::set<std::string> modules_;
    std::set<std::string> prefixes_;
};

}  // namespace

Variables host_software_variables(const Variables& job, const std::string& container_path,
                                  const PathTests& tests) {
    const SoftwareSigns signs(job);
    const auto lacks_command = [&](const std::string& name) {
        const std::vector<std::string> directories = split(container_path, ':');
        return std::none_of(directories.begin(), directories.end(),
                            [&](const std::string& directory) {
                                return tests.container_has(directory + "/" + name);
                            });
    };
    Variables found;
    for (const auto& [name, value] : job) {
        if (matches(always_hosts, name)) {
            found[name] = "it is written for the host's program";
        }
        const bool is_command = matches(compilers, name);
        if (name == "PATH" || name == "SHELL" || name.starts_with("SLURM") || value.empty() ||
            (value[0] != '/' && !is_command)) {
            continue;
        }
        const std::vector<std::string> paths =
            is_command ? std::vector{value.substr(0, value.find(' '))} : split(value, ':');
        const auto is_lacking = [&](const std::string& path) {
            return path.starts_with('/')
                       ? !tests.container_has(path)
                       : is_command && path.find('/') == std::string::npos && lacks_command(path);
        };
        // A search path that the host lacks too is meant for the container, which may yet make it.
        if (signs.fit(name, paths.at(0)) && std::all_of(paths.begin(), paths.end(), is_lacking) &&
            (!name.ends_with("PATH") || tests.host_has(paths[0]))) {
            found[name] = "the container has no " + quote(paths[0]);
        }
    }
    for (const Family& family : families) {
        const auto head = std::find_if(found.begin(), found.end(), [&](const auto& entry) {
            return matches(family.head, entry.first);
        });
        for (auto entry = job.begin(); head != found.end() && entry != job.end(); ++entry) {
            if (matches(family.members, entry->first)) {
                found.emplace(entry->first, "it belongs with " + head->first);
            }
        }
    }
    // Conda's compilers bring flags that name its directories.
    for (const auto& [name, value] : found.contains("CONDA_PREFIX") ? job : Variables()) {
        if (matches("@(*FLAGS|CMAKE_ARGS)", name) &&
            value.find(job.at("CONDA_PREFIX")) != std::string::npos) {
            found.emplace(name, "it belongs with CONDA_PREFIX");
        }
    }
    return found;
}

}  // namespace brolga::runtime
