#include "runtime/results/leftover_archive.hpp"

#include <fcntl.h>
#include <fmt/core.h>

#include "base/atomic_file.hpp"
#include "base/error.hpp"
#include "base/process.hpp"
#include "base/text.hpp"

namespace brolga::runtime {

namespace {

void append_parts(const std::string& archive, const ArchiveRequest& request) {
    for (const ArchivePart& part : request.parts) {
        // Signals that Slurm sends to the whole step must not cut this short.
        Command tar{.argv = {"tar", "--append", "--file=" + archive, "--sparse", "--numeric-owner",
                             fmt::format("--owner=+{}", request.uid),
                             fmt::format("--group=+{}", request.gid), "--ignore-failed-read"},
                    .directory = part.directory,
                    .die_with_parent = true,
                    .prepare = block_signals};
        if (!part.folder.empty()) {
            tar.argv.push_back(fmt::format("--transform=s,^,{}/,S", part.folder));
        }
        tar.argv.insert(tar.argv.end(), {"--null", "--files-from=-"});
        const Output output = run(tar, Deadline::never(), joined(part.files, std::string(1, '\0')));
        // 1 means that a file changed meanwhile, as a sidecar's or another step's may.
        if (output.status > 1) {
            throw Error(fmt::format("cannot write {}: {}", quote(archive),
                                    output.err.substr(0, output.err.find('\n'))));
        }
    }
}

std::string write_new_archive(const std::string& stem, const ArchiveRequest& request) {
    // A job that is requeued has the same number again.
    const bool is_taken = access((stem + ".tar").c_str(), F_OK) == 0;
    std::string path = stem + (is_taken ? "-" + random_token() : "") + ".tar";
    // Under its own name at once: if Slurm kills us, the files that are in it can still be had.
    const Fd file = open_file(path, O_WRONLY | O_CREAT | O_EXCL, 0600);
    try {
        append_parts(path, request);
        if (fsync(file.get()) != 0) {
            throw SystemError("cannot write " + quote(path));
        }
    } catch (const Error&) {
        unlink(path.c_str());
        throw;
    }
    return path;
}

}  // namespace

std::string write_archive(const ArchiveRequest& request) {
    std::vector<std::string> failures;
    try {
        if (access(request.earlier.c_str(), W_OK) == 0) {
            append_parts(request.earlier, request);
            return request.earlier;
        }
    } catch (const Error& error) {
        failures.emplace_back(error.what());
    }
    for (const std::string& stem : request.stems) {
        try {
            return write_new_archive(stem, request);
        } catch (const Error& error) {
            failures.emplace_back(error.what());
        }
    }
    throw Error(joined(failures, "\n"));
}

}  // namespace brolga::runtime
