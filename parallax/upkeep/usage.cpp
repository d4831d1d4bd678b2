#include "parallax/upkeep/usage.hpp"

#include <fcntl.h>
#include <fmt/core.h>
#include <unistd.h>

#include <algorithm>
#include <cstdlib>

#include "base/error.hpp"
#include "base/text.hpp"
#include "parallax/common/files.hpp"
#include "parallax/common/progress.hpp"
#include "parallax/oci/reference.hpp"
#include "parallax/upkeep/job_queue.hpp"

namespace brolga::parallax {

namespace {

using Kind = Mark::Kind;

/// How far a mark's time may lie from Slurm's for the same event: the hour between two renewals,
/// and some difference between clocks.
constexpr time_t clock_slack_seconds = 2 * time_t{3600};
/// Nobody can choose a file's ctime, so a time that is later than that was made up.
constexpr time_t max_seconds_after_ctime = 60;
/// A batch job's pin that is younger than this may have been renewed since Slurm answered.
constexpr std::chrono::minutes fresh_pin_age{5};

bool has_exited(const Mark& mark) {
    return mark.process != 0 && mark.process_space == own_process_space() &&
           process_has_exited(mark.process);
}

/// Decides what each mark of one store counts for.
class Judge {
public:
    Judge(const Store& store, time_t now)
        : directory_(store.directory()),
          is_public_(store.audience() == Audience::everyone),
          owner_(store.owner()),
          now_(now) {}

    /// Nothing if the mark has lapsed. `had_exited` is of its process, before Slurm was asked.
    std::optional<ImageClaim> claim_of(const Mark& mark, const struct stat& status,
                                       bool had_exited) {
        const uid_t user = status.st_uid == geteuid() ? outer_uid() : status.st_uid;
        const std::chrono::seconds age(now_ - status.st_mtime);
        ImageClaim claim{.kind = mark.kind, .is_a_readers = is_public_ && status.st_uid != owner_};
        claim.yields_to_force = claim.is_a_readers;
        if (mark.kind == Kind::named) {
            // That store may have been purged, which nobody else can see.
            claim.generation = mark.generation;
            claim.reason = fmt::format(
                "{} has {} in another store; \"brolga rmi --force --store {} {}\" removes it all "
                "the same",
                user_name(user),
                mark.generation.empty() ? "given it a name" : "an image that rests on it",
                directory_, short_digest(mark.digest));
        } else if (mark.kind == Kind::queued) {
            if (pin_has_lapsed(mark, status, user, had_exited)) {
                return std::nullopt;
            }
            claim.reason =
                "a job that " + user_name(user) + " submitted with it may still be queued";
            claim.yields_to_force = true;
        } else if (mark.job ? judge_job(*mark.job, user, age, claim)
                            : age < running_mark_lifetime && !had_exited) {
            claim.reason = fmt::format("a job of {} on {} is using it{}", user_name(user),
                                       quote(mark.host), claimant_of(mark));
        } else {
            return std::nullopt;
        }
        return claim;
    }

private:
    /// False if the step is over.
    bool judge_job(const JobStep& step, uid_t user, std::chrono::seconds age, ImageClaim& claim) {
        using State = JobQueue::State;
        const State state = queue_.state_of(step, user);
        // With no word from Slurm, a mark that is no longer renewed may be a suspended job's.
        claim.yields_to_force =
            state != State::listed &&
            (age >= running_mark_lifetime || (claim.is_a_readers && state == State::elsewhere));
        return state == State::listed || (state != State::ended && age < pin_lifetime);
    }

    bool pin_has_lapsed(const Mark& mark, const struct stat& status, uid_t user, bool had_exited) {
        const std::chrono::seconds age(now_ - status.st_mtime);
        // A pin is made before its job has an id, so any job of about that time may be it.
        // A file server's clock may be far from ours, and so from Slurm's.
        const time_t slack = clock_slack_seconds + std::abs(time(nullptr) - now_);
        const time_t latest = status.st_ctime + slack;
        if (mark.cluster.empty() && had_exited) {
            return true;
        }
        if (age >= pin_lifetime) {
            return !queue_.has_job_submitted_by(latest, user);
        }
        if (mark.cluster.empty()) {
            return false;
        }
        if (mark.process == 0) {
            return age >= fresh_pin_age && queue_.rules_out_jobs(mark.cluster, user, 0, latest);
        }
        // Until sbatch or salloc has ended, Slurm may not have heard of the job.
        const bool is_submitted =
            mark.process_space == own_process_space() ? had_exited : age >= running_mark_lifetime;
        return is_submitted &&
               queue_.rules_out_jobs(mark.cluster, user, status.st_mtime - slack, latest);
    }

    static std::string claimant_of(const Mark& mark) {
        if (!mark.job) {
            return mark.process == 0 ? "" : fmt::format(" (process {})", mark.process);
        }
        return fmt::format(" (job {}{} in the cluster {})", mark.job->job,
                           mark.job->step ? fmt::format(".{}", *mark.job->step) : "",
                           quote(mark.job->cluster));
    }

    const std::string directory_;
    const bool is_public_;
    const uid_t owner_;
    const time_t now_;
    JobQueue queue_;
};

/// A job that is submitted before its image is stored can pin only the index.
void extend_pins_on_indexes(const Store& store, StoreUsage& all) {
    std::vector<std::pair<std::string, ImageClaim>> inherited;
    for (const auto& [digest, usage] : all.images) {
        const auto pin =
            std::find_if(usage.claims.begin(), usage.claims.end(),
                         [](const ImageClaim& each) { return each.kind == Kind::queued; });
        if (pin != usage.claims.end() && store.index(digest)) {
            for (const std::string& image : store.manifests_of(digest)) {
                inherited.emplace_back(image, *pin);
            }
        }
    }
    for (const auto& [image, pin] : inherited) {
        all.images[image].claims.push_back(pin);
    }
}

}  // namespace

bool Usage::has_claim(Kind kind) const {
    return std::any_of(claims.begin(), claims.end(),
                       [&](const ImageClaim& claim) { return claim.kind == kind; });
}

Usage StoreUsage::of(const std::string& digest) const {
    const auto found = images.find(digest);
    return found == images.end() ? Usage{} : found->second;
}

StoreUsage read_usage(const Store& store, time_t now) {
    StoreUsage all;
    Judge judge(store, now);
    std::map<std::string, std::pair<time_t, std::string>> latest_uses;
    // All processes first: one that ends after Slurm has answered may have submitted a job since.
    std::vector<std::tuple<std::string, std::optional<Mark>, bool>> files;
    for (const std::string& name : list_directory(store.path("use"))) {
        const auto mark = parse_mark(name);
        files.emplace_back(name, mark, mark && has_exited(*mark));
    }
    for (const auto& [name, mark, had_exited] : files) {
        const std::string path = store.path("use/" + name);
        const auto status = status_of(path);
        if (!status) {
            continue;
        }
        if (!mark || !S_ISREG(status->st_mode) || status->st_size != 0 ||
            status->st_mtime > status->st_ctime + max_seconds_after_ctime) {
            all.strays.push_back(path);
            continue;
        }
        Usage& usage = all.images[mark->digest];
        usage.marks.push_back(path);
        usage.newest_mark =
            std::max(usage.newest_mark, {status->st_mtime, status->st_mtim.tv_nsec});
        usage.last_use = usage.newest_mark.first;
        if (mark->kind == Kind::used) {
            auto use = std::pair(status->st_mtime, path);
            if (const auto [latest, is_first] = latest_uses.try_emplace(mark->digest, use);
                !is_first) {
                usage.lapsed.push_back(std::min(latest->second, use).second);
                latest->second = std::max(latest->second, use);
            }
        } else if (auto claim = judge.claim_of(*mark, *status, had_exited)) {
            claim->path = path;
            usage.claims.push_back(std::move(*claim));
        } else {
            usage.lapsed.push_back(path);
        }
    }
    extend_pins_on_indexes(store, all);
    return all;
}

void add_stamp(Usage& usage, const std::string& path, time_t now) {
    const auto record = status_of(path);
    if (!record || (record->st_mode & stamp_bit) == 0) {
        return;
    }
    usage.last_use = std::max(usage.last_use, record->st_mtime);
    if (const std::chrono::seconds age(now - record->st_mtime); age < running_mark_lifetime) {
        usage.claims.push_back(
            {.reason = fmt::format("a job that could leave no mark was using it {} ago",
                                   human_duration(age.count()))});
    }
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
