#include "runtime/common/request.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <cctype>

#include "base/error.hpp"
#include "base/layout.hpp"
#include "base/percent.hpp"
#include "base/text.hpp"
#include "edf/edf.hpp"
#include "parallax/common/sha256.hpp"
#include "parallax/pull/acquire.hpp"
#include "runtime/common/unshare.hpp"

namespace brolga::runtime {

namespace {

constexpr std::string_view format_number = "1";
/// The name is part of the names of a pod's log files.
constexpr size_t longest_name = 160;
constexpr std::array<std::string_view, 4> name_flags{"auto", "create", "exec", "no_exec"};

[[noreturn]] void damaged(const std::string& cause) {
    throw Error("the step's container request is damaged: " + cause,
                "SLURM_BROLGA_REQUEST is set by --environment; do not change it");
}

void check_size(size_t size) {
    if (size > request_limit) {
        throw Error(fmt::format("the container request takes {} bytes, above the limit of {}", size,
                                request_limit),
                    "put long text in a file, and mount that");
    }
}

std::string escape(std::string_view text) {
    return percent_encode(text, [](unsigned char byte) { return byte > ' ' && byte < 0x7f; });
}

std::string unescape(std::string_view text) {
    auto plain = percent_decode(text);
    if (!plain || plain->find('\0') != std::string::npos) {
        damaged("a wrong escape");
    }
    return std::move(*plain);
}

void set_field(Request& request, std::string_view key, const std::string& value) {
    if (key == "digest" || key == "setup") {
        if (!parallax::is_sha256_digest(value)) {
            damaged("a wrong digest");
        }
        (key == "digest" ? request.digest : request.setup_digests.emplace_back()) = value;
    } else if (key == "pin") {
        if (value.find_first_not_of("0123456789abcdef") != std::string::npos) {
            damaged("a wrong pin");
        }
        request.pin = value;
    } else if (key == "name") {
        check_container_name(request.name = value);
    } else if (key == "name-flag") {
        request.name_flag = parse_name_flag(value);
    } else if (key == "unshare") {
        request.unshared = parse_namespaces(value);
    } else if (key == "pull") {
        parallax::parse_pull_policy(request.pull = value);
    } else if (key == "remap-root") {
        request.remap_root = true;
    } else if (key == "own-ids") {
        request.own_ids = true;
    } else if (key == "store-variable") {
        request.store_variables.merge(parse_variables(std::vector{value}));
    } else if (key == "job-option") {
        request.job_options.push_back(value);
    } else if (key == "job-directory") {
        request.job_directory = value;
    } else {
        throw Error(fmt::format("Brolga {} on this node does not know the request's field {}",
                                version(), quote(key.substr(0, 40))),
                    "the submitting host may have a newer release: tell an admin");
    }
}

}  // namespace

Request request_for(pod::Definition definition) {
    return {.environment = std::move(definition.main.environment),
            .pull = definition.main.pull,
            .remap_root = definition.main.remap_root,
            .pod = std::move(definition.pod)};
}

Request request_for(const pod::Member& member, const Request& whole) {
    return {.environment = member.environment,
            .digest = member.digest,
            .pin = member.pin,
            .pull = member.pull,
            .remap_root = member.remap_root,
            .store_variables = whole.store_variables};
}

void set_pull_policy(Request& request, const std::string& policy) {
    parallax::parse_pull_policy(request.pull = policy);
    if (request.pod) {
        for (pod::Member& member : request.pod->members) {
            member.pull = policy;
            member.digest.clear();
        }
    }
}

std::string encode(const Request& request) {
    std::string text(format_number);
    const auto add = [&](const char* key, const std::string& value) {
        text += value.empty() ? "" : fmt::format(" {}={}", key, escape(value));
    };
    add("digest", request.digest);
    for (const std::string& digest : request.setup_digests) {
        add("setup", digest);
    }
    add("pin", request.pin);
    add("name", request.name);
    if (request.name_flag != NameFlag::automatic) {
        add("name-flag", std::string(name_flags.at(static_cast<size_t>(request.name_flag))));
    }
    add("unshare", namespace_list(request.unshared));
    add("pull", request.pull);
    add("remap-root", request.remap_root ? "1" : "");
    add("own-ids", request.own_ids && !request.name.empty() ? "1" : "");
    for (const std::string& entry : variable_entries(request.store_variables)) {
        add("store-variable", entry);
    }
    for (const std::string& option : request.job_options) {
        add("job-option", option);
    }
    add("job-directory", request.job_directory);
    if (request.pod) {
        text += " pod=" + pod::serialise(*request.pod);
    }
    text += " " + edf::serialise(request.environment);
    check_size(text.size());
    return text;
}

Request decode_request(std::string_view text) {
    check_size(text.size());
    const size_t environment = text.find(" {");
    const std::vector<std::string> words = split(text.substr(0, environment), ' ');
    if (words.empty() || !parse_number<unsigned>(words[0])) {
        damaged("it has no format number");
    }
    if (words[0] != format_number) {
        throw Error(fmt::format("the request has format {}, but Brolga {} on this node reads "
                                "format {}",
                                words[0], version(), format_number),
                    "the submitting host has another release of Brolga: tell an admin");
    }
    if (environment == std::string_view::npos) {
        damaged("it has no environment");
    }
    Request request;
    for (auto word = words.begin() + 1; word != words.end(); ++word) {
        const size_t equals = word->find('=');
        if (equals == std::string::npos) {
            damaged("a field has no value");
        }
        if (word->starts_with("pod=")) {
            request.pod = pod::deserialise(word->substr(equals + 1));
        } else {
            set_field(request, word->substr(0, equals), unescape(word->substr(equals + 1)));
        }
    }
    request.environment = edf::deserialise(text.substr(environment + 1));
    if (request.setup_digests.size() != request.environment.setup.size()) {
        damaged("its [setup] lacks a digest");
    }
    if (request.pod && request.unshared != 0) {
        damaged("its pod cannot have namespaces of its own");
    }
    if (request.pod && !request.environment.image) {
        damaged("its pod has no main container");
    }
    return request;
}

void check_container_name(const std::string& name) {
    const auto allowed = [](unsigned char letter) {
        return std::iscntrl(letter) == 0 && letter != '/' && letter != ':';
    };
    if (name.empty() || name.size() > longest_name ||
        !std::all_of(name.begin(), name.end(), allowed)) {
        throw Error(quote(name.substr(0, 80)) + " cannot name a container",
                    fmt::format("use up to {} characters, without \"/\" and \":\"", longest_name));
    }
}

NameFlag parse_name_flag(const std::string& word) {
    const auto* found = std::find(name_flags.begin(), name_flags.end(), word);
    if (found == name_flags.end()) {
        throw Error(quote(word.substr(0, 40)) + " is not a flag for a container's name",
                    "use auto, create, exec or no_exec");
    }
    return static_cast<NameFlag>(found - name_flags.begin());
}

}  // namespace brolga::runtime
