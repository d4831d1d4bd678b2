#pragma once

#include <string>

#include "base/fd.hpp"

// Writing a save's files so that nothing partial stays, and no running job loses its image.
namespace brolga::runtime {

/// A file that has no name until it is whole, and so goes with a process that is killed. Where the
/// filesystem cannot do that, as NFS cannot, it has a hidden name for `sweep_partial_files`.
class OutputFile {
public:
    /// It will lie beside `destination`, and gets the mode and group of the file there, if any.
    /// `writer` tells the files of one step from those of others.
    OutputFile(const std::string& destination, const std::string& writer);
    OutputFile(const OutputFile&) = delete;
    OutputFile& operator=(const OutputFile&) = delete;
    ~OutputFile();

    int fd() const { return fd_.get(); }
    void publish(const std::string& path);

private:
    Fd fd_;
    std::string hidden_path_;
    bool is_named_ = false;
};

/// Removes what `writer` has left unfinished beside `destination`, and what anyone abandoned there.
void sweep_partial_files(const std::string& destination, const std::string& writer);

/// Renames `source` to `path`. On NFS, a file's readers fail once its last name has gone, so an
/// older file that a container is using keeps a hidden one.
void replace_image(const std::string& path, const std::string& source);

/// An image file that a container is using.
struct ImageInUse {
    /// Holds the lock by which `replace_image` knows.
    Fd file;
    /// The hidden name that it would get.
    std::string retired_path;
};

ImageInUse use_image_file(const std::string& path);
/// For when a container has stopped: the last one to use a replaced image removes it.
void remove_if_unused(const std::string& retired_path);

}  // namespace brolga::runtime
