#pragma once

#include <optional>
#include <string>

#include "base/error.hpp"
#include "edf/site.hpp"
#include "join/protocol.hpp"
#include "runtime/common/mounts.hpp"

// The directories in which a bare step expects its files, and which a container therefore gets
// without asking: the one that it was submitted from, $SCRATCH and $TMPDIR.
namespace brolga::runtime {

/// Those that the site allows and that `asked` leaves room for. They go before `asked`, which must
/// still have its "umount" entries. None hides a file under `root`, unless that is -1 for "not
/// known yet": the directory of submission then moves below /.host, and the others are left out.
Mounts unasked_mounts(const join::Step& step, const Mounts& asked, const edf::Site& site,
                      int root = -1);

bool is_unasked(const edf::Mount& mount);

/// Why the site's policy keeps a directory from being mounted at its own path, if it does.
std::optional<Error> refusal_to_mount(const std::string& directory, const edf::Site& site);

/// Makes the job's $TMPDIR on the host, as Slurm would for a bare step.
void make_temporary_directory(const join::Step& step);

}  // namespace brolga::runtime
