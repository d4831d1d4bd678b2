#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>

namespace brolga::parallax {

/// Where a file's bytes are.
struct Extent {
    std::string path;
    uint64_t offset = 0;
    uint64_t size = 0;

    /// Refuses more than `limit` bytes.
    std::string read(size_t limit) const;
    /// Reads it all, in bounded memory.
    std::string digest() const;
};

/// The files of a directory, or of an uncompressed tar archive, which is read in place.
class FileSet {
public:
    explicit FileSet(std::string path);

    const std::string& path() const { return path_; }
    std::optional<Extent> find(const std::string& name) const;
    /// Throws if there is no such file.
    Extent at(const std::string& name) const;

private:
    void index_archive(uint64_t archive_size);

    std::string path_;
    bool is_archive_ = false;
    std::map<std::string, Extent> members_;
    std::map<std::string, std::string> links_;
};

}  // namespace brolga::parallax
