#include "parallax/store/marks.hpp"

#include <fcntl.h>
#include <fmt/core.h>
#include <isa-l/crc64.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cctype>

#include "base/atomic_file.hpp"
#include "base/error.hpp"
#include "base/layout.hpp"
#include "base/log.hpp"
#include "base/percent.hpp"
#include "base/text.hpp"
#include "parallax/common/files.hpp"
#include "parallax/common/sha256.hpp"
#include "parallax/oci/reference.hpp"
#include "parallax/store/wide_step.hpp"

namespace brolga::parallax {

namespace {

using Kind = Mark::Kind;

constexpr std::array<std::string_view, 4> kind_names{"running", "queued", "named", "used"};
/// A node that finds the shared mark younger than this leaves it alone.
constexpr std::chrono::minutes shared_mark_freshness{20};
/// So that a mark's name fits in a file's.
constexpr size_t longest_cluster_name = 50;
/// A pin's token is hexadecimal: a random part, then a process space and a process id. A job's
/// pads that id, and goes on with the bytes of its cluster's name.
constexpr size_t token_space_at = 16, token_process_at = 28, token_cluster_at = 36;

std::string mark_name(const std::string& digest, Kind kind) {
    return fmt::format("use/{},{},{}", digest_hex(digest), kind_names.at(static_cast<size_t>(kind)),
                       outer_uid());
}

std::string cluster_field(const std::string& name) {
    const std::string cluster = percent_encode(name, [](unsigned char c) {
        return c < 0x80 && (std::isalnum(c) != 0 || c == '-' || c == '_' || c == '.');
    });
    return cluster.size() > longest_cluster_name ? "" : cluster;
}

std::string claimant_of(const std::optional<JobStep>& launch) {
    if (!launch || launch->job == 0) {
        return fmt::format("process:{}:{}", own_process_space(), getpid());
    }
    return fmt::format("job:{}:{}:{}", cluster_field(launch->cluster), launch->job,
                       launch->step ? std::to_string(*launch->step) : "");
}

/// One for all of a user's batch jobs on a cluster, so that an array leaves a single file.
std::string batch_pin(const std::string& digest, const std::optional<JobStep>& launch) {
    return mark_name(digest, Kind::queued) +
           (launch ? ",,,cluster:" + cluster_field(launch->cluster) : "");
}

std::string pin_name(const std::string& digest, const std::string& token) {
    const std::string stem = mark_name(digest, Kind::queued);
    if (!is_job_pin_token(token)) {
        return token.empty() ? stem : stem + ",," + token;
    }
    std::string cluster;
    for (size_t at = token_cluster_at; at < token.size(); at += 2) {
        cluster += static_cast<char>(parse_number<int>(token.substr(at, 2), 16).value_or(0));
    }
    const std::string process = token.substr(token_process_at, token_cluster_at - token_process_at);
    // The process goes in the claimant's field: one in the token's would end the pin with it.
    return fmt::format("{},,{},cluster:{}:{}:{}", stem, token.substr(0, token_space_at),
                       cluster_field(cluster),
                       token.substr(token_space_at, token_process_at - token_space_at),
                       parse_number<pid_t>(process, 16).value_or(0));
}

bool touch_mark(const Store& store, const std::string& name) {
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

bool is_own_file(const struct stat& status) {
    return status.st_uid == geteuid() && S_ISREG(status.st_mode);
}

/// Makes or renews a mark whose name can be foreseen. If somebody else has taken that name, and so
/// could delete the mark, it gets a name that cannot.
bool leave_mark(const Store& store, const std::string& name) {
    struct stat status {};
    return (touch_mark(store, name) &&
            (store.audience() != Audience::everyone ||
             (lstat(store.path(name).c_str(), &status) == 0 && is_own_file(status)))) ||
           touch_mark(store, name + ",," + random_token());
}

/// A public store may well be read-only here, and has its grace period for that.
void warn_unprotected(const Store& store, const std::string& digest, const char* needed_by) {
    if (store.audience() != Audience::everyone) {
        log::warn(
            fmt::format("cannot record in {} that {} needs the image {}, so \"brolga gc\" "
                        "could remove it; check the quota there",
                        quote(store.directory()), needed_by, short_digest(digest)));
    }
}

std::string named_mark(const std::string& digest, const std::string& name_file) {
    return mark_name(digest, Kind::named) + ",," + short_digest(sha256_digest(name_file));
}

std::string base_mark(const BaseRecord& base, const std::string& thin_directory) {
    return named_mark(base.digest, thin_directory) + ",base:" + base.generation;
}

}  // namespace

std::optional<Mark> parse_mark(const std::string& file) {
    enum Field { hex, kind, uid, host, token, claimant, field_count };
    std::vector<std::string> fields = split(file, ',', true);
    fields.resize(field_count);
    const auto* const kind_name = std::find(kind_names.begin(), kind_names.end(), fields[kind]);
    Mark mark{"sha256:" + fields[hex], Kind::used, fields[host]};
    if (!is_sha256_digest(mark.digest) || kind_name == kind_names.end() ||
        !parse_number<uid_t>(fields[uid])) {
        return std::nullopt;
    }
    mark.kind = static_cast<Kind>(kind_name - kind_names.begin());
    std::vector<std::string> parts = split(fields[claimant], ':', true);
    parts.resize(4);
    if (const auto job = parse_number<uint32_t>(parts[2]); job && parts[0] == "job") {
        mark.job = {percent_decode(parts[1]).value_or(""), *job, parse_number<uint32_t>(parts[3])};
    } else if (const auto pid = parse_number<pid_t>(parts[2]); pid > 0 && parts[0] == "process") {
        mark.process = pid.value_or(0);
        mark.process_space = parts[1];
    } else if (mark.kind == Kind::named && parts[0] == "base") {
        mark.generation = parts[1];
    } else if (mark.kind == Kind::queued && parts[0] == "cluster") {
        mark.cluster = percent_decode(parts[1]).value_or("");
        if (!mark.cluster.empty()) {
            mark.process_space = parts[2];
            mark.process = std::max(parse_number<pid_t>(parts[3]).value_or(0), 0);
        }
    } else if (mark.kind == Kind::queued && fields[token].size() > token_process_at) {
        const std::string process = fields[token].substr(token_process_at);
        mark.process = std::max(parse_number<pid_t>(process, 16).value_or(0), 0);
        mark.process_space =
            fields[token].substr(token_space_at, token_process_at - token_space_at);
    }
    return mark;
}

std::string own_process_space() {
    // Not SHA-256: setting OpenSSL up would add milliseconds to every launch.
    const std::string space = process_space();
    const uint64_t sum =
        crc64_ecma_refl(0, reinterpret_cast<const unsigned char*>(space.data()), space.size());
    return fmt::format("{:012x}", sum >> 16);
}

RunningMark::RunningMark(Store store, std::string digest, const Options& options)
    : store_(std::move(store)),
      digest_(std::move(digest)),
      claimant_(claimant_of(options.launch)),
      name_(fmt::format("{},{},{},{}", mark_name(digest_, Kind::running), host_name(),
                        random_token(), claimant_)),
      is_launch_(options.launch.has_value()),
      shares_mark_(claimant_.starts_with("job") && is_in_wide_step(options.variables)),
      pin_(options.job_may_run_again ? batch_pin(digest_, options.launch) : "") {
    renew();
}

RunningMark::~RunningMark() {
    unlink(path().c_str());
}

bool RunningMark::renew_shared_mark() const {
    const std::string name = mark_name(digest_, Kind::running) + ",many-nodes,," + claimant_;
    struct stat mark {};
    const auto is_ours = [&] {
        return lstat(store_.path(name).c_str(), &mark) == 0 && is_own_file(mark);
    };
    if (is_ours() &&
        std::chrono::seconds(std::abs(time(nullptr) - mark.st_mtime)) < shared_mark_freshness) {
        return true;
    }
    // In a public store, somebody else may have taken the name.
    return touch_mark(store_, name) && is_ours() &&
           leave_mark(store_, mark_name(digest_, Kind::used));
}

void RunningMark::stamp_record() const {
    const std::string record = store_.path(Store::record_file(digest_));
    if ((chmod(record.c_str(), store_.file_mode() | stamp_bit) != 0 ||
         utimensat(AT_FDCWD, record.c_str(), nullptr, 0) != 0) &&
        errno != ENOENT) {
        warn_unprotected(store_, digest_, "this job");
    }
}

void RunningMark::renew() {
    has_mark_ = shares_mark_ && renew_shared_mark();
    if (!has_mark_ && touch_mark(store_, name_)) {
        has_mark_ = true;
        leave_mark(store_, mark_name(digest_, Kind::used));
    }
    if (has_mark_ && !pin_.empty()) {
        leave_mark(store_, pin_);
    }
    if (!has_mark_ && is_launch_ && store_.audience() != Audience::everyone) {
        stamp_record();
    }
}

std::string make_pin_token(pid_t waiter) {
    return fmt::format("{}{}{:x}", random_token(), own_process_space(), waiter);
}

std::string make_job_pin_token(pid_t submitter, const std::string& cluster) {
    std::string token = fmt::format("{}{}{:08x}", random_token(), own_process_space(), submitter);
    for (const unsigned char byte : cluster) {
        token += fmt::format("{:02x}", byte);
    }
    return token;
}

bool is_job_pin_token(const std::string& token) {
    return token.size() >= token_cluster_at;
}

void mark_queued(const Store& store, const std::string& digest, const std::string& token) {
    if (!leave_mark(store, pin_name(digest, token))) {
        warn_unprotected(store, digest, "a queued job");
    }
}

void unmark_queued(const Store& store, const std::string& digest, const std::string& token) {
    unlink(store.path(pin_name(digest, token)).c_str());
}

void mark_named(const Store& store, const std::string& digest, const std::string& name_file) {
    if (!leave_mark(store, named_mark(digest, name_file))) {
        warn_unprotected(store, digest, "a name");
    }
}

void unmark_named(const Store& store, const std::string& digest, const std::string& name_file) {
    unlink(store.path(named_mark(digest, name_file)).c_str());
}

void mark_base(const Store& store, const BaseRecord& base, const std::string& thin_directory) {
    if (!leave_mark(store, base_mark(base, thin_directory))) {
        warn_unprotected(store, base.digest, "a thin image");
    }
}

void unmark_base(const Store& store, const BaseRecord& base, const std::string& thin_directory) {
    unlink(store.path(base_mark(base, thin_directory)).c_str());
}

}  // namespace brolga::parallax
