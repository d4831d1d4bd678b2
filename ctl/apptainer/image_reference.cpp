#include "ctl/apptainer/image_reference.hpp"

#include <fcntl.h>
#include <sys/stat.h>

#include "base/atomic_file.hpp"
#include "base/error.hpp"
#include "base/text.hpp"
#include "ctl/json.hpp"
#include "parallax/image_file/reference_file.hpp"
#include "parallax/oci/reference.hpp"

namespace brolga::ctl::apptainer {

void write_reference(const std::string& path, const ImageReference& reference) {
    const Json fields{{"image", reference.source},
                      {"digest", reference.digest},
                      {"store_variables", reference.store_variables}};
    write_file_atomically(path,
                          fmt::format("{}{}\n", parallax::reference_file_heading, dump(fields, 2)));
}

std::optional<ImageReference> read_reference(const std::string& path) {
    const Fd file = open_file(path, O_RDONLY | O_NONBLOCK);
    struct stat status {};
    if (fstat(file.get(), &status) != 0 || !S_ISREG(status.st_mode) ||
        status.st_size > parallax::reference_file_size_limit) {
        return std::nullopt;
    }
    const std::string text = read_all(file.get(), parallax::reference_file_size_limit, quote(path));
    if (!text.starts_with(parallax::reference_file_heading)) {
        return std::nullopt;
    }
    try {
        const Json fields = Json::parse(text.substr(parallax::reference_file_heading.size()));
        ImageReference reference{fields.at("image"), fields.at("digest")};
        parallax::digest_hex(reference.digest);
        if (status.st_uid == getuid()) {
            fields.at("store_variables").get_to(reference.store_variables);
        }
        return reference;
    } catch (const std::exception&) {
        throw Error(quote(path) + " is a damaged reference to an image",
                    "remove it, and pull the image again");
    }
}

std::optional<std::string> source_of_uri(const std::string& uri) {
    const std::string scheme = uri.substr(0, uri.find(':'));
    const std::string rest = uri.substr(std::min(uri.size(), scheme.size() + 1));
    if (!rest.empty() &&
        (scheme == "docker-archive" || scheme == "oci-archive" || scheme == "oci")) {
        return scheme + ":" + rest.substr(rest.starts_with("//") ? 2 : 0);
    }
    if (!rest.starts_with("//")) {
        return std::nullopt;
    }
    if (scheme != "docker") {
        throw UsageError(fmt::format("Brolga's apptainer command does not support {} here, in {}",
                                     quote(scheme + "://"), quote(uri)),
                         "name an image with docker://, or a .sif file");
    }
    return uri;
}

}  // namespace brolga::ctl::apptainer
