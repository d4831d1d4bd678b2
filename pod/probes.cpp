#include "pod/probes.hpp"

#include <algorithm>

#include "base/text.hpp"
#include "edf/template.hpp"
#include "pod/variables.hpp"

namespace brolga::pod {

namespace {

constexpr int highest_port = 65535;
constexpr int day = 24 * 3600;

std::string read_port(const Yaml& action, const Yaml& container, const edf::Table& variables) {
    const std::string host = action.text("host");
    if (!host.empty() && host != "localhost" && host != "127.0.0.1" && host != "::1") {
        throw Misread(action.require("host").line, "a probe of another host cannot be honoured",
                      "leave \"host\" out, or use an exec probe");
    }
    const Yaml& port = action.require("port");
    for (const Yaml& entry : container.list("ports")) {
        if (entry.text("name") == port.as_text()) {
            return std::to_string(entry.require("containerPort").as_number(1, highest_port));
        }
    }
    std::string text = with_references(port.as_text(), variables);
    if (const auto settled = edf::settled(text);
        settled && parse_number<uint16_t>(*settled).value_or(0) == 0) {
        throw Misread(port.line,
                      edf::brief(*settled) + " is neither a port's number nor a name in \"ports\"");
    }
    return text;
}

void read_request(const Yaml& action, Probe& probe, Source& source) {
    source.check_fields(
        action, {{Rule::accept, "path port host httpHeaders"},
                 {Rule::refuse, "scheme=HTTP", "probes speak plain HTTP: use tcpSocket or exec"}});
    probe.path = action.text("path");
    probe.path.insert(0, probe.path.starts_with('/') ? "" : "/");
    if (probe.path.find_first_of(" \r\n") != std::string::npos) {
        throw Misread(action.require("path").line, "a URL's path cannot hold spaces", "write %20");
    }
    for (const Yaml& header : action.list("httpHeaders")) {
        source.check_fields(header, {{Rule::accept, "name value"}});
        probe.headers.push_back(header.require("name").as_text() + ": " + header.text("value"));
        if (probe.headers.back().find_first_of("\r\n") != std::string::npos) {
            throw Misread(header.line, "a header must be one line");
        }
    }
}

}  // namespace

Probe read_probe(const Yaml& field, const Yaml& container, const edf::Table& variables,
                 Source& source) {
    source.check_fields(
        field, {{Rule::accept,
                 "exec tcpSocket httpGet initialDelaySeconds periodSeconds timeoutSeconds "
                 "successThreshold failureThreshold"},
                {Rule::warn, "terminationGracePeriodSeconds", "a failed probe ends the step"},
                {Rule::refuse, "grpc", "use exec, tcpSocket or httpGet"}});
    // To Kubernetes, 0 is the same as nothing.
    const auto number = [&](const char* name, int otherwise) {
        const int given = field.number(name, 0, 0, day);
        return given != 0 ? given : otherwise;
    };
    const Probe usual;
    Probe probe{.initial_delay = number("initialDelaySeconds", usual.initial_delay),
                .period = number("periodSeconds", usual.period),
                .timeout = number("timeoutSeconds", usual.timeout),
                .success_threshold = number("successThreshold", usual.success_threshold),
                .origin = source.origin(field.line)};
    // Kubernetes never gives up on a readiness probe.
    const int failures = number("failureThreshold", 3);
    probe.failure_threshold = field.key == "startupProbe" ? failures : 0;

    const auto is_action = [](const Yaml& each) {
        return each.key == "exec" || each.key == "tcpSocket" || each.key == "httpGet" ||
               each.key == "grpc";
    };
    if (std::count_if(field.children.begin(), field.children.end(), is_action) != 1) {
        throw Misread(field.line, "a probe needs exactly one of exec, tcpSocket and httpGet");
    }
    const Yaml& action = *std::find_if(field.children.begin(), field.children.end(), is_action);
    if (action.key == "exec") {
        source.check_fields(action, {{Rule::accept, "command"}});
        probe.command = words_of(action.require("command").as_list(), variables);
    } else if (action.key == "tcpSocket") {
        source.check_fields(action, {{Rule::accept, "port host"}});
        probe.kind = Probe::Kind::tcp;
        probe.port = read_port(action, container, variables);
    } else if (action.key == "httpGet") {
        read_request(action, probe, source);
        probe.kind = Probe::Kind::http;
        probe.port = read_port(action, container, variables);
    }
    return probe;
}

}  // namespace brolga::pod
