#include "parallax/store/usage.hpp"

#include <fcntl.h>
#include <fmt/core.h>
#include <unistd.h>

#include "base/atomic_file.hpp"
#include "base/layout.hpp"
#include "base/log.hpp"
#include "base/text.hpp"
#include "parallax/convert/sha256.hpp"
#include "parallax/source/reference.hpp"
#include "parallax/store/files.hpp"
#include "parallax/store/wide_step.hpp"

namespace brolga::parallax {

namespace {

/// A node that finds the shared mark younger than this leaves it alone.
constexpr std::chrono::minutes shared_mark_freshness{20};

std::string mark_name(const std::string& digest, const char* kind) {
    return fmt::format("use/{},{},{}", digest_hex(digest), kind, outer_uid());
}

bool leave_mark(const Store& store, const std::string& name) {
    if (touch(store.path(name), store.file_mode())) {
        return true;
    }
    try {
        if (errno == ENOENT) {
            store.make_directory("use");
            return touch(store.path(name), store.file_mode());
        }
    } catch (const SystemError& error) {
        log::debug(error.what());
    }
    return false;
}

}  // namespace

Hold::Hold(Store store, std::string digest) : Hold(std::move(store), std::move(digest), {}) {}

Hold::Hold(Store store, std::string digest, const Variables& variables)
    : store_(std::move(store)),
      digest_(std::move(digest)),
      name_(fmt::format("{},{},{}", mark_name(digest_, "running"), host_name(), random_token())),
      shares_mark_(is_in_wide_step(variables)) {
    renew();
}

Hold::~Hold() {
    unlink(path().c_str());
}

bool Hold::renew_shared_mark() const {
    const std::string name = mark_name(digest_, "running") + ",many-nodes,";
    struct stat mark {};
    if (lstat(store_.path(name).c_str(), &mark) == 0) {
        // In a public store, somebody else may have taken the name.
        if (mark.st_uid != geteuid() || !S_ISREG(mark.st_mode)) {
            return false;
        }
        if (std::chrono::seconds(std::abs(time(nullptr) - mark.st_mtime)) < shared_mark_freshness) {
            return true;
        }
    }
    return leave_mark(store_, name) && leave_mark(store_, mark_name(digest_, "used"));
}

void Hold::renew() const {
    if (shares_mark_ && renew_shared_mark()) {
        return;
    }
    if (leave_mark(store_, name_)) {
        leave_mark(store_, mark_name(digest_, "used"));
    }
}

void mark_queued(const Store& store, const std::string& digest, const std::string& token) {
    // In a public store, somebody else may have taken the usual name.
    if (const std::string name = mark_name(digest, "queued");
        !token.empty() || !leave_mark(store, name)) {
        leave_mark(store, name + ",," + (token.empty() ? random_token() : token));
    }
}

void unmark_queued(const Store& store, const std::string& digest, const std::string& token) {
    unlink(store.path(mark_name(digest, "queued") + ",," + token).c_str());
}

std::map<std::string, Usage> read_usage(const Store& store, time_t now, const std::string& only) {
    std::map<std::string, Usage> all;
    for (const std::string& name : list_directory(store.path("use"))) {
        std::vector<std::string> fields = split(name, ',', true);
        fields.resize(4);
        const std::string digest = "sha256:" + fields[0];
        if (!is_sha256_digest(digest) || (!only.empty() && digest != only)) {
            continue;
        }
        const std::string path = store.path("use/" + name);
        const auto status = status_of(path);
        if (!status || !S_ISREG(status->st_mode)) {
            continue;
        }
        Usage& usage = all[digest];
        usage.marks.push_back(path);
        usage.newest_mark =
            std::max(usage.newest_mark, {status->st_mtime, status->st_mtim.tv_nsec});
        usage.last_use = usage.newest_mark.first;
        const auto is_within = [&](std::chrono::seconds lifetime) {
            return status->st_mtime > now - lifetime.count();
        };
        if (fields[1] == "running" && is_within(hold_lifetime)) {
            if (usage.running.empty()) {
                usage.running = user_name(status->st_uid) + " on " + quote(fields[3]);
            }
        } else if (fields[1] == "queued" && is_within(pin_lifetime)) {
            usage.queued = user_name(status->st_uid);
        } else if (fields[1] == "running" || fields[1] == "queued") {
            usage.lapsed.push_back(path);
        }
    }
    return all;
}

time_t filesystem_time(const Store& store) {
    // Touching a directory works on a full disk too.
    const std::string root = store.path("");
    if (utimensat(AT_FDCWD, root.c_str(), nullptr, 0) != 0) {
        throw SystemError("cannot write to the store " + quote(store.directory()));
    }
    struct stat status {};
    if (stat(root.c_str(), &status) != 0) {
        throw SystemError("cannot look at " + quote(root));
    }
    return status.st_mtime;
}

}  // namespace brolga::parallax
