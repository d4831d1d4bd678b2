#include "edf/values.hpp"

#include <fmt/core.h>
#include <fnmatch.h>
#include <pwd.h>

#include <algorithm>
#include <array>
#include <cctype>
#include <filesystem>

#include "base/text.hpp"
#include "edf/faults.hpp"
#include "edf/template.hpp"

namespace brolga::edf {

namespace {

constexpr auto npos = std::string_view::npos;

const std::vector<std::string>& mount_flags() {
    static const std::vector<std::string> flags = split(
        "ro rw nosuid nodev noexec bind rbind nofail sqsh x-create=dir x-create=file x-create=auto "
        "automatic "
        "private rprivate slave rslave shared rshared unbindable runbindable "
        // These have no effect, but Enroot or Podman takes them.
        "atime noatime diratime nodiratime relatime norelatime strictatime nostrictatime lazytime "
        "nolazytime suid dev exec defaults auto async silent loud iversion noiversion nomand "
        "x-detach z Z",
        ' ');
    return flags;
}

bool is_mount_flag(std::string_view flag) {
    return std::find(mount_flags().begin(), mount_flags().end(), flag) != mount_flags().end();
}

void verify_tmpfs_option(const std::string& flag, const Mount& mount) {
    if (mount.kind != Mount::Kind::tmpfs) {
        throw Error(fmt::format("the mount flag {} is only for a tmpfs", brief(flag)), "remove it");
    }
    constexpr const char* forms =
        "@(size=+([0-9])?([kKmMgGtT%])|nr_@(blocks|inodes)=+([0-9])?([kKmMgG])|mode=+([0-7])|"
        "huge=@(never|always|within_size|advise)|mpol=@(default|local|interleave))";
    if (fnmatch(forms, flag.c_str(), FNM_EXTMATCH) != 0) {
        throw Error(fmt::format("the tmpfs option {} has a wrong value", brief(flag)),
                    "write it like size=4G, mode=700 or huge=within_size");
    }
}

std::vector<std::string> parse_flags(const std::string& field, const Context& context) {
    std::string text = display(substitute(field, context.variables, Scope::host));
    std::replace(text.begin(), text.end(), ',', '+');
    std::vector<std::string> flags;
    for (const std::string& flag : split(text, '+')) {
        if (std::find(flags.begin(), flags.end(), trim(flag)) == flags.end()) {
            flags.emplace_back(trim(flag));
        }
    }
    return flags;
}

std::string substituted_path(std::string_view text, const Context& context, Scope scope) {
    return substitute(with_home(std::string(trim(text)), context), context.variables, scope);
}

/// The length of "oci:" and the like, which are followed by a path.
size_t path_prefix(std::string_view image) {
    for (const std::string_view prefix : {"oci:", "oci-archive:", "docker-archive:"}) {
        if (image.starts_with(prefix)) {
            return prefix.size();
        }
    }
    return 0;
}

bool is_image_file(std::string_view image) {
    const bool has_suffix =
        image.ends_with(".sqsh") || image.ends_with(".sif") || image.ends_with(".squashfs");
    return image.starts_with('/') || image.starts_with('.') ||
           (has_suffix && image.find(':') == npos);
}

/// Anything else that starts with "sha256:" names a repository or a host, and would be fetched.
bool is_digest(std::string_view image) {
    return image.starts_with("sha256:") && image.size() == 7 + 64 &&
           image.find_first_not_of("0123456789abcdef", 7) == npos;
}

struct ReferenceParts {
    /// Empty in a short name.
    std::string_view registry;
    /// The repository, with its tag and digest.
    std::string_view rest;
};

/// Nothing for an image that no registry serves.
std::optional<ReferenceParts> split_reference(std::string_view image) {
    constexpr std::array<std::string_view, 4> local{"containers-storage:", "dockerd://",
                                                    "docker-daemon:", "podman://"};
    const auto starts = [&](std::string_view prefix) { return image.starts_with(prefix); };
    if (image_path(image) || is_digest(image) || std::any_of(local.begin(), local.end(), starts)) {
        return std::nullopt;
    }
    image.remove_prefix(starts("docker://") ? std::string_view("docker://").size() : 0);
    // What precedes the last "@" before the digest is a login.
    image.remove_prefix(image.substr(0, image.rfind("@sha256:")).rfind('@') + 1);
    const size_t end = image.find_first_of("#/");
    const std::string_view first = image.substr(0, end);
    if (end != npos &&
        (image[end] == '#' || first == "localhost" || first.find_first_of(".:") != npos)) {
        return ReferenceParts{first, image.substr(end + 1)};
    }
    return ReferenceParts{{}, image};
}

bool is_cdi_word(std::string_view word, std::string_view punctuation) {
    const auto is_plain = [](unsigned char letter) { return std::isalnum(letter) != 0; };
    return !word.empty() && is_plain(word.front()) && is_plain(word.back()) &&
           std::all_of(word.begin(), word.end(), [&](char letter) {
               return is_plain(letter) || punctuation.find(letter) != npos;
           });
}

/// Podman takes a malformed name for a path, and crashes on a vendor or class of one letter.
void verify_cdi_name(std::string_view name, size_t slash, size_t equals) {
    const std::string_view vendor = name.substr(0, slash);
    const std::string_view kind = name.substr(slash + 1, equals - slash - 1);
    if (vendor.size() < 2 || kind.size() < 2 || !is_cdi_word(vendor, "_-.") ||
        !is_cdi_word(kind, "_-.") || !is_cdi_word(name.substr(equals + 1), "_-.:")) {
        throw Error(brief(name) + " is not a valid CDI name",
                    name.find(',') != npos
                        ? "give each device an entry of its own in the list"
                        : "write VENDOR/CLASS=NAME, as in \"nvidia.com/gpu=all\"; the vendor and "
                          "the class have at least two letters");
    }
}

void verify_device_fields(std::string_view device) {
    std::vector<std::string> fields = split(device, ':', true);
    if (fields.size() > 1 && fields[1].starts_with('/')) {
        fields.erase(fields.begin() + 1);
    }
    if (fields.size() > 2 ||
        (fields.size() == 2 && (fields[1].empty() || fields[1].find_first_not_of("rwm") != npos))) {
        throw Error(fmt::format("the device {} is not PATH[:TARGET][:ACCESS]", brief(device)),
                    "the target is an absolute path, and the access is made of r, w and m");
    }
}

}  // namespace

std::string tidy_path(std::string_view path) {
    std::vector<std::string> parts = split(path, '/');
    std::erase(parts, ".");
    return (path.starts_with('/') ? "/" : "") + joined(parts, "/");
}

std::string absolute_path(const std::string& path, const Context& context) {
    if (path.starts_with('/') || starts_with_variable(path)) {
        return tidy_path(path);
    }
    // Only a leading ".." can be dropped: any other may follow a link.
    std::string rest = tidy_path(path) + "/";
    std::string directory = tidy_path(context.directory);
    for (; rest.starts_with("../"); rest.erase(0, 3)) {
        directory.erase(std::min(directory.rfind('/'), directory.size()));
    }
    return tidy_path(escape(directory) + "/" + rest);
}

std::string with_home(const std::string& text, const Context& context) {
    if (!text.starts_with('~')) {
        return text;
    }
    const size_t end = std::min(text.find('/'), text.size());
    const std::string user = text.substr(1, end - 1);
    std::string home = value_or(context.variables, "HOME");
    if (!user.empty()) {
        const passwd* entry = getpwnam(user.c_str());
        home = entry != nullptr ? entry->pw_dir : "";
    }
    if (home.empty()) {
        throw Error(user.empty() ? "\"~\" has no meaning, as the variable HOME is not defined"
                                 : "there is no user " + brief(user),
                    "write the directory's full path");
    }
    return escape(home) + text.substr(end);
}

void verify_path(std::string_view path, std::string_view what) {
    parse_template(path);
    if (path.empty()) {
        throw Error(fmt::format("the {} is empty", what));
    }
    if (!path.starts_with('/') && !starts_with_variable(path)) {
        throw Error(fmt::format("the {} {} is not an absolute path", what, brief(display(path))),
                    "start it with \"/\", or with \"./\" for the current directory");
    }
}

std::string parse_workdir(const std::string& text, const Context& context) {
    std::string path = substituted_path(text, context, Scope::host_and_image);
    const std::string shown = display(path);
    if (!shown.empty() && !shown.starts_with('/') && shown.find('$') == npos) {
        // The host's value is relative, and only here is it known from where.
        path = shown;
    }
    return path.empty() ? path : absolute_path(path, context);
}

std::optional<Mount> parse_mount(const std::string& text, const Context& context) {
    const std::vector<std::string> fields = split_template(text, ':');
    if (fields.size() > 3) {
        throw Error(fmt::format("the mount {} has too many colons", brief(text)),
                    "write one SOURCE[:TARGET[:FLAGS]] in each entry, with flags joined by \"+\"; "
                    "a path with a colon can come from a variable");
    }
    Mount mount{.source = substituted_path(fields[0], context, Scope::host)};
    if (mount.source.empty() && fields.size() == 1 && starts_with_variable(text)) {
        return std::nullopt;
    }
    if (fields.size() == 3) {
        mount.flags = parse_flags(fields[2], context);
    }
    if (mount.source == "tmpfs" || mount.source == "umount") {
        mount.kind = mount.source == "tmpfs" ? Mount::Kind::tmpfs : Mount::Kind::umount;
    } else if (!mount.source.empty()) {
        mount.kind = mount.has_flag("sqsh") ? Mount::Kind::squashfs : Mount::Kind::bind;
        mount.source = absolute_path(mount.source, context);
    }
    mount.target =
        fields.size() > 1 ? substituted_path(fields[1], context, Scope::host) : mount.source;
    if (fields.size() == 2 &&
        is_mount_flag(mount.target.substr(0, mount.target.find_first_of("+,")))) {
        throw Error(fmt::format("the mount {} has flags where its target belongs", brief(text)),
                    "write SOURCE:TARGET:FLAGS");
    }
    if (mount.target.starts_with('.') || mount.target.starts_with('/')) {
        mount.target = absolute_path(mount.target, context);
    }
    verify_mount(mount);
    return mount;
}

bool is_tmpfs_option(const std::string& flag) {
    return fnmatch("@(size|nr_blocks|nr_inodes|mode|huge|mpol)=*", flag.c_str(), FNM_EXTMATCH) == 0;
}

void verify_mount(const Mount& mount) {
    if (mount.kind == Mount::Kind::bind || mount.kind == Mount::Kind::squashfs) {
        verify_path(mount.source, "mount source");
    }
    verify_path(mount.target, "mount target");
    if (std::filesystem::path(tidy_path(mount.target)).lexically_normal() == "/") {
        throw Error("a mount cannot replace the container's root",
                    "give it a target of its own, as in \"/:/host\"");
    }
    for (const std::string& flag : mount.flags) {
        if (is_tmpfs_option(flag)) {
            verify_tmpfs_option(flag, mount);
        } else if (!is_mount_flag(flag)) {
            throw Error("unknown mount flag " + brief(flag),
                        flag.find('/') != npos
                            ? "give each mount an entry of its own in the list"
                            : suggestion(flag, mount_flags(),
                                         "the usual flags are ro, rw, nofail and sqsh"));
        }
    }
    if (mount.has_flag("sqsh") != (mount.kind == Mount::Kind::squashfs)) {
        throw Error("the flag \"sqsh\" goes with a SquashFS file as the source");
    }
    if (mount.has_flag("automatic") && mount.kind != Mount::Kind::umount) {
        throw Error("the flag \"automatic\" goes with \"umount\" as the source");
    }
    if (mount.has_flag("rw") && (mount.has_flag("ro") || mount.has_flag("sqsh"))) {
        throw Error(fmt::format("the mount flags \"rw\" and \"{}\" contradict each other",
                                mount.has_flag("ro") ? "ro" : "sqsh"),
                    "remove one of them");
    }
}

std::string to_string(const Mount& mount) {
    return mount.source + ":" + mount.target + (mount.flags.empty() ? "" : ":") +
           joined(mount.flags, "+");
}

void verify_device(std::string_view device) {
    parse_template(device);
    const size_t slash = device.find('/');
    const size_t equals = device.find('=');
    const bool is_cdi = slash < equals && equals != npos && equals + 1 < device.size() &&
                        std::isalpha(static_cast<unsigned char>(device[0])) != 0;
    if (slash != 0 && !is_cdi && !starts_with_variable(device)) {
        throw Error(brief(device) + " is neither a device's path nor a CDI name",
                    "write it like \"/dev/fuse\" or \"nvidia.com/gpu=all\"");
    }
    // One with a variable comes here again on the node.
    if (!settled(device)) {
        return;
    }
    if (is_cdi) {
        verify_cdi_name(device, slash, equals);
    } else {
        verify_device_fields(device);
    }
}

void verify_variable_name(std::string_view name) {
    if (name.empty() || name.find_first_of(std::string_view("=\0", 2)) != npos) {
        throw Error(brief(name) + " cannot be the name of a variable", "write NAME = \"value\"");
    }
}

void verify_annotation_key(std::string_view key) {
    if (key.empty() || key.find_first_of(std::string_view("=\0", 2)) != npos) {
        throw Error(brief(key) + " cannot be the key of an annotation",
                    "write it like com.hooks.cxi.enabled = \"true\"");
    }
}

std::string parse_image(const std::string& text, const Context& context) {
    const std::string_view typed = trim(text);
    const size_t typed_prefix = path_prefix(typed);
    std::string image = std::string(typed.substr(0, typed_prefix)) +
                        substituted_path(typed.substr(typed_prefix), context, Scope::host);
    const size_t prefix = path_prefix(image);
    if (prefix > 0 ? image.size() > prefix : is_image_file(image)) {
        image = image.substr(0, prefix) + absolute_path(image.substr(prefix), context);
    }
    if (!image.empty()) {
        verify_image(image);
    } else if (!typed.empty()) {
        throw Error(
            fmt::format("the image {} is empty, so the job would run on the host", brief(typed)),
            "give the variable a value, or write image = \"\" for no container");
    }
    return image;
}

void verify_image(std::string_view image) {
    parse_template(image);
    if (const auto path = image_path(image); path || image.empty()) {
        verify_path(path.value_or(""), "image");
    }
}

std::optional<std::string> image_path(std::string_view image) {
    const size_t prefix = path_prefix(image);
    if (prefix == 0 && !is_image_file(image)) {
        return std::nullopt;
    }
    return std::string(image.substr(prefix));
}

std::string qualified_image(std::string_view image) {
    const auto parts = split_reference(image);
    if (!parts || !parts->registry.empty()) {
        return std::string(image);
    }
    return fmt::format("{}docker.io/{}", image.substr(0, image.size() - parts->rest.size()),
                       parts->rest);
}

std::optional<std::string> image_repository(std::string_view image) {
    const auto parts = split_reference(image);
    if (!parts) {
        return std::nullopt;
    }
    std::string registry(parts->registry.empty() ? "docker.io" : parts->registry);
    std::transform(registry.begin(), registry.end(), registry.begin(),
                   [](unsigned char letter) { return std::tolower(letter); });
    if (registry == "index.docker.io" || registry == "registry-1.docker.io") {
        registry = "docker.io";
    }
    const std::string repository(parts->rest.substr(0, parts->rest.find_first_of(":@")));
    const bool official = registry == "docker.io" && repository.find('/') == npos;
    return registry + (official ? "/library/" : "/") + repository;
}

}  // namespace brolga::edf
