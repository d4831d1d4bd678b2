#pragma once

#include <string>

#include "base/variables.hpp"

namespace brolga::plugin {

/// The files of one srun's --container-save.
struct SaveFiles {
    std::string destination;
    /// What the node writes, if srun is to make the destination from it once the step has
    /// succeeded.
    std::string pending;
    /// Exists only while the node has not finished its save.
    std::string changes;
};

/// The file that the step "JOB.STEP" saves to. Empty if there is none, or if the option names a
/// directory and `step` is not known yet.
std::string save_destination(const Variables& variables, const std::string& step);

/// For a step on several nodes. Empty if the node may as well write `destination` itself.
std::string pending_save_file(const std::string& destination, const Variables& variables,
                              bool kills_stragglers);

/// As srun ends with `status`. Throws, or gives a status other than 0, if the image is not saved.
int conclude_save(const SaveFiles& files, int status);

}  // namespace brolga::plugin
