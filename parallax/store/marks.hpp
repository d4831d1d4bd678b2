#pragma once

#include <sys/types.h>

#include <optional>
#include <string>

#include "parallax/store/store.hpp"

// The marks in a store's "use" directory, by which jobs and names keep their images from being
// removed. This is how they are made; usage.hpp has what they count for.
namespace brolga::parallax {

/// What the name of a mark says.
struct Mark {
    enum class Kind { running, queued, named, used };

    std::string digest;
    Kind kind = Kind::used;
    /// A `running` mark has a job or a process, unless release 0.2.0 made it. A pin may have a
    /// process.
    std::string host;
    std::optional<JobStep> job;
    pid_t process = 0;
    std::string process_space;
    /// For a pin that Slurm can be asked about. Its process, if any, is sbatch or salloc.
    std::string cluster;
    /// For a `named` mark that a thin image in another store has left: the generation it rests on.
    std::string generation;
};

/// Nothing unless `file` is the name of a mark.
std::optional<Mark> parse_mark(const std::string& file);

/// Stands for this boot and PID namespace in a mark's name.
std::string own_process_space();

/// Marks an image as being read, until this object goes.
class RunningMark {
public:
    /// The nodes of a wide step share one mark, which none of them removes, so that thousands do
    /// not write to one directory at once.
    RunningMark(Store store, std::string digest, const Options& options = {});
    RunningMark(const RunningMark&) = delete;
    RunningMark& operator=(const RunningMark&) = delete;
    ~RunningMark();

    void renew();
    bool has_mark() const { return has_mark_; }
    /// Of the mark that is this object's own to remove.
    std::string path() const { return store_.path(name_); }

private:
    bool renew_shared_mark() const;
    void stamp_record() const;

    const Store store_;
    const std::string digest_;
    /// The job or the process, as the mark's name has it.
    const std::string claimant_;
    const std::string name_;
    const bool is_launch_;
    const bool shares_mark_;
    /// Empty unless the job may run again.
    const std::string pin_;
    bool has_mark_ = false;
};

/// A launch that can make no file, as under a full quota, touches the image's record instead, and
/// sets this bit in its mode.
inline constexpr mode_t stamp_bit = 01000;

/// A token for a job that cannot start once the process `waiter` has ended.
std::string make_pin_token(pid_t waiter);
/// A token for a job that outlives the process `submitter`, which hands it to `cluster`.
std::string make_job_pin_token(pid_t submitter, const std::string& cluster);
bool is_job_pin_token(const std::string& token);
/// Marks an image or an index as wanted by a job that may wait in the queue. With a `token`, the
/// mark is that job's alone; without, it is shared by all of the user's jobs.
void mark_queued(const Store& store, const std::string& digest, const std::string& token);
void unmark_queued(const Store& store, const std::string& digest, const std::string& token);

/// Marks an image as having a name in another store, which whoever removes it may not see.
/// `name_file` is that name's path.
void mark_named(const Store& store, const std::string& digest, const std::string& name_file);
void unmark_named(const Store& store, const std::string& digest, const std::string& name_file);

/// The same for the base of a thin image in another store, whose directory is `thin_directory`.
void mark_base(const Store& store, const BaseRecord& base, const std::string& thin_directory);
void unmark_base(const Store& store, const BaseRecord& base, const std::string& thin_directory);

}  // namespace brolga::parallax
