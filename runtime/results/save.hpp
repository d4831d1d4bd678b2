#pragma once

#include <string>

#include "base/process.hpp"
#include "runtime/common/container.hpp"

namespace brolga::runtime {

/// One save of a running container. The user's changes are written first, as a file of their own,
/// since the whole image may take longer than Slurm allows. That file stays unless the image is
/// written.
class Save {
public:
    /// `step` is the one that does the saving. A `path` that ends in "/" gets a name made from it.
    /// `writer` is as for `OutputFile`.
    Save(Container container, const join::Step& step, const std::string& path,
         const std::string& writer);

    /// For a step that has been told to end, and may be killed at any moment: writes the changes
    /// in the background, again and again, until `finish`.
    void keep_changes_from_now();

    /// Writes only the changes, and gives the hint that says how to make an image of them.
    std::string keep_changes() const;

    /// Throws unless the whole image has been written. Only a step that has `succeeded` replaces
    /// an older one.
    void finish(bool succeeded);

private:
    /// False, with nothing written, if there are none and `even_if_none` is not set.
    bool write_changes_file(bool even_if_none, bool is_last) const;
    void write_image(const std::string& path) const;
    std::string choose_path() const;
    void say(const std::string& text) const;

    Container container_;
    Variables variables_;
    /// Such as "27.0".
    std::string label_;
    std::string writer_;
    std::string path_;
    std::string changes_path_;
    Process background_;
};

/// What names the files of a step's save.
std::string save_label(uint32_t job, uint32_t step);

/// The step's --container-save. The elements of an array share the option, so each gets a name of
/// its own.
std::string requested_save_path(const join::Step& step);

}  // namespace brolga::runtime
