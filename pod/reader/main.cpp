// brolga-yaml: turns the YAML on its standard input into the tree of base/yaml.hpp. It is not for
// people to run.

#include <fmt/core.h>
#include <yaml-cpp/eventhandler.h>
#include <yaml-cpp/exceptions.h>
#include <yaml-cpp/parser.h>

#include <map>
#include <sstream>

#include "base/fd.hpp"
#include "base/yaml.hpp"
#include "edf/faults.hpp"
#include "pod/limits.hpp"

namespace brolga::pod {
namespace {

using Kind = Yaml::Kind;
using YAML::anchor_t;
using YAML::Mark;

/// Builds from the parser's events, and not with YAML::Load, so that limits apply as it reads.
class Builder : public YAML::EventHandler {
public:
    std::vector<Yaml> documents;
    int latest_line = 1;

    void OnDocumentStart(const Mark& mark) override {
        // On a stray comma or bracket, yaml-cpp finds empty documents for ever.
        if (std::exchange(document_start_, mark.pos) == mark.pos) {
            throw Misread(mark.line + 1, "invalid YAML: a stray comma or bracket");
        }
        if (documents.size() > limits::documents) {
            throw Misread(
                mark.line + 1,
                fmt::format("there are more documents than the limit of {}", limits::documents));
        }
        anchors_.clear();
    }
    void OnDocumentEnd() override {}

    void OnNull(const Mark& mark, anchor_t anchor) override {
        add(counted({.line = mark.line + 1}), anchor);
    }
    void OnScalar(const Mark& mark, const std::string& tag, anchor_t anchor,
                  const std::string& text) override {
        // Such as an unquoted "!important", whose text would be lost.
        if (tag != "?" && tag != "!" && !tag.starts_with("tag:yaml.org,2002:")) {
            throw Misread(mark.line + 1, "unknown YAML tag " + edf::brief(tag),
                          "put the value in quotes");
        }
        add(counted({.kind = Kind::scalar, .scalar = text, .line = mark.line + 1}), anchor);
    }
    void OnAlias(const Mark& mark, anchor_t anchor) override {
        const auto found = anchors_.find(anchor);
        if (found == anchors_.end()) {
            throw Misread(mark.line + 1, "an alias stands within its own anchor");
        }
        count(found->second, mark.line + 1, open_.size());
        add(found->second, YAML::NullAnchor);
    }

    void OnSequenceStart(const Mark& mark, const std::string&, anchor_t anchor,
                         YAML::EmitterStyle::value) override {
        open_.push_back({counted({.kind = Kind::list, .line = mark.line + 1}), anchor});
    }
    void OnMapStart(const Mark& mark, const std::string&, anchor_t anchor,
                    YAML::EmitterStyle::value) override {
        open_.push_back({counted({.kind = Kind::mapping, .line = mark.line + 1}), anchor});
    }
    void OnSequenceEnd() override { close(); }
    void OnMapEnd() override { close(); }

private:
    struct Open {
        /// A mapping's children are its keys and values in turn, until it is closed.
        Yaml value;
        anchor_t anchor;
    };

    void count(const Yaml& value, int line, size_t depth) {
        if (depth >= limits::nesting) {
            throw Misread(line,
                          fmt::format("values are nested beyond the limit of {}", limits::nesting));
        }
        bytes_ += value.key.size() + value.scalar.size();
        if (++values_ > limits::values || bytes_ > limits::text_bytes) {
            throw Misread(line, fmt::format("with its aliases written out, the manifest is beyond "
                                            "the limit of {} values or {} KiB",
                                            limits::values, limits::text_bytes / 1024));
        }
        for (const Yaml& child : value.children) {
            count(child, line, depth + 1);
        }
    }

    Yaml counted(Yaml value) {
        latest_line = value.line;
        count(value, value.line, open_.size());
        return value;
    }

    void add(Yaml value, anchor_t anchor) {
        if (anchor != YAML::NullAnchor) {
            anchors_[anchor] = value;
        }
        if (!open_.empty()) {
            open_.back().value.children.push_back(std::move(value));
        } else if (value.kind != Kind::null) {
            documents.push_back(std::move(value));
        }
    }

    void close() {
        Open done = std::move(open_.back());
        open_.pop_back();
        if (done.value.kind == Kind::mapping) {
            done.value.children = pair_up(std::move(done.value.children));
        }
        add(std::move(done.value), done.anchor);
    }

    static std::vector<Yaml> pair_up(std::vector<Yaml> items) {
        std::vector<Yaml> entries;
        std::vector<Yaml> merged;
        std::map<std::string, int> lines;
        for (size_t at = 0; at + 1 < items.size(); at += 2) {
            const Yaml& key = items[at];
            Yaml& value = items[at + 1];
            if (key.kind != Kind::scalar) {
                throw Misread(
                    key.line, "invalid YAML: a key must be text",
                    "fill in any {{ template }}, and put braces that are meant in quotes");
            }
            if (const auto [earlier, is_new] = lines.emplace(key.scalar, key.line); !is_new) {
                throw Misread(
                    key.line,
                    fmt::format("{} is also on line {}", edf::brief(key.scalar), earlier->second),
                    "remove one of the two; \"---\" starts a new document, and \"- \" a new entry");
            }
            value.key = key.scalar;
            value.line = key.line;
            if (value.key != "<<") {
                entries.push_back(std::move(value));
            } else if (value.kind == Kind::list) {
                merged = std::move(value.children);
            } else {
                merged.push_back(std::move(value));
            }
        }
        for (const Yaml& source : merged) {
            for (const Yaml& entry : source.as_mapping()) {
                if (lines.emplace(entry.key, entry.line).second) {
                    entries.push_back(entry);
                }
            }
        }
        return entries;
    }

    std::vector<Open> open_;
    std::map<anchor_t, Yaml> anchors_;
    int document_start_ = -1;
    size_t values_ = 0;
    size_t bytes_ = 0;
};

std::string convert(const std::string& text) {
    // yaml-cpp lets a quote that is never closed swallow the rest of a file, but not a "---".
    std::istringstream input(text + (text.ends_with('\n') ? "" : "\n") + "---\n");
    Builder builder;
    try {
        YAML::Parser parser(input);
        while (parser.HandleNextDocument(builder)) {
        }
        if (builder.documents.size() > limits::documents) {
            throw Misread(
                0, fmt::format("there are more documents than the limit of {}", limits::documents));
        }
    } catch (const YAML::Exception& error) {
        if (error.msg == YAML::ErrorMsg::DOC_IN_SCALAR) {
            return pack_fault({builder.latest_line,
                               "invalid YAML: a quote on or after this line is never closed"});
        }
        return pack_fault({error.mark.line + 1, "invalid YAML: " + error.msg,
                           "check the indentation, and the quotes and brackets up to this line"});
    } catch (const Misread& fault) {
        return pack_fault(fault);
    }
    return pack_documents(builder.documents);
}

}  // namespace
}  // namespace brolga::pod

int main() {
    using namespace brolga;
    return guarded_main([] {
        // Text that was UTF-16 has grown.
        const std::string text =
            read_all(STDIN_FILENO, 2 * pod::limits::file_bytes, "the manifest");
        write_all(STDOUT_FILENO, pod::convert(text), "the standard output");
        return 0;
    });
}
