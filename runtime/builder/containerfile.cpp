#include "runtime/builder/containerfile.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <optional>

#include "base/error.hpp"
#include "base/text.hpp"
#include "runtime/builder/instructions.hpp"

namespace brolga::runtime {

namespace {

constexpr size_t npos = std::string::npos;

struct Stage {
    std::string name;
    std::vector<ImageMention> images;
    /// The earlier stages that it starts from, copies from or mounts.
    std::vector<size_t> inputs;
};

InstructionWord part_of(const InstructionWord& word, size_t start, size_t end = npos) {
    const auto at = [&](size_t index) {
        return word.offsets.begin() + static_cast<ptrdiff_t>(std::min(index, word.text.size()));
    };
    return {word.text.substr(start, end - start), {at(start), at(end)}};
}

/// The value of the field "from" in the argument of --mount.
InstructionWord mounted_source(const InstructionWord& mount) {
    const size_t field = ("," + mount.text).find(",from=");
    return field == npos ? InstructionWord{}
                         : part_of(mount, field + 5, mount.text.find(',', field));
}

/// The image that a value of --build-context names, if it names one and not a directory.
std::optional<std::string> image_of_context(const std::string& context) {
    for (const std::string_view scheme : {"container-image://", "docker-image://", "docker://"}) {
        if (context.starts_with(scheme)) {
            return context.substr(scheme.size());
        }
    }
    return std::nullopt;
}

class StageReader {
public:
    StageReader(const BuildParameters& parameters, char escape)
        : parameters_(parameters), escape_(escape), global_(parameters.arguments) {}

    void read(const Instruction& instruction) {
        line_ = instruction.line;
        if (instruction.keyword == "FROM") {
            begin_stage(instruction.words);
        } else if (instruction.keyword == "ARG") {
            declare(instruction.words);
        } else if (!stages.empty()) {
            read_options(instruction.words);
        }
    }

    std::vector<Stage> stages;

private:
    std::string expand(std::string_view word) const {
        return expand_word(word, stages.empty() ? global_ : local_, escape_);
    }

    void declare(const std::vector<InstructionWord>& words) {
        for (const InstructionWord& word : words) {
            const size_t equals = word.text.find('=');
            const std::string name = word.text.substr(0, equals);
            if (equals != npos && !parameters_.arguments.contains(name)) {
                (stages.empty() ? global_ : local_)[name] = expand(word.text.substr(equals + 1));
            }
        }
    }

    void begin_stage(const std::vector<InstructionWord>& words) {
        constexpr std::string_view platform_option = "--platform=";
        stages.emplace_back();
        local_ = global_;
        std::string platform;
        auto word = words.begin();
        for (; word != words.end() && word->text.starts_with("--"); ++word) {
            if (word->text.starts_with(platform_option)) {
                platform = expand(word->text.substr(platform_option.size()));
            }
        }
        if (word != words.end() && expand(word->text) != "scratch") {
            InstructionWord named = *word;
            if (!platform.empty()) {
                named.offsets.insert(named.offsets.begin(), words[0].offsets.front());
            }
            mention(named, platform);
        }
        // IMAGE AS NAME
        if (words.end() - word == 3) {
            stages.back().name = expand(words.back().text);
        }
    }

    void read_options(const std::vector<InstructionWord>& words) {
        for (const InstructionWord& word : words) {
            if (!word.text.starts_with("--")) {
                break;
            }
            const InstructionWord value = part_of(word, word.text.find('=') + 1);
            const InstructionWord source = word.text.starts_with("--from=") ? value
                                           : word.text.starts_with("--mount=")
                                               ? mounted_source(value)
                                               : InstructionWord{};
            const auto number = parse_number<size_t>(expand(source.text));
            if (number && *number + 1 < stages.size()) {
                stages.back().inputs.push_back(*number);
            } else if (!source.text.empty()) {
                mention(source, "");
            }
        }
    }

    void mention(const InstructionWord& word, const std::string& platform) {
        std::optional<std::string> image = expand(word.text);
        const auto current = stages.end() - 1;
        const auto earlier = std::find_if(stages.begin(), current, [&](const Stage& stage) {
            return !stage.name.empty() && stage.name == image;
        });
        if (parameters_.contexts.contains(*image)) {
            image = image_of_context(parameters_.contexts.at(*image));
        } else if (earlier != current) {
            current->inputs.push_back(static_cast<size_t>(earlier - stages.begin()));
            return;
        }
        if (image) {
            current->images.push_back({*image, platform, line_, word.offsets.front(),
                                       word.offsets.back() + 1 - word.offsets.front()});
        }
    }

    const BuildParameters& parameters_;
    char escape_;
    /// The arguments that FROM sees, and those of the current stage.
    Variables global_;
    Variables local_;
    int line_ = 0;
};

std::vector<bool> needed_stages(const std::vector<Stage>& stages, const std::string& file,
                                const BuildParameters& parameters) {
    const std::string& target = parameters.target;
    const auto last = std::find_if(stages.rbegin(), stages.rend(), [&](const Stage& stage) {
        return target.empty() || stage.name == target;
    });
    if (last == stages.rend()) {
        throw stages.empty() ? Error(quote(file) + " has no FROM instruction",
                                     "start it with a line such as: FROM ubuntu:24.04")
                             : Error(quote(file) + " has no stage named " + quote(target),
                                     "--target takes a name that follows AS in a FROM line");
    }
    std::vector<bool> needed(static_cast<size_t>(stages.rend() - last),
                             parameters.builds_unused_stages);
    needed.back() = true;
    for (size_t index = needed.size(); index-- > 0;) {
        for (const size_t input : stages[index].inputs) {
            needed[input] = needed[input] || needed[index];
        }
    }
    return needed;
}

}  // namespace

std::vector<ImageMention> find_images(std::string_view text, const std::string& file,
                                      const BuildParameters& parameters) {
    const Instructions instructions = split_instructions(text);
    StageReader reader(parameters, instructions.escape);
    for (const Instruction& instruction : instructions.list) {
        reader.read(instruction);
    }
    const std::vector<bool> needed = needed_stages(reader.stages, file, parameters);
    std::vector<ImageMention> mentions;
    for (size_t index = 0; index < needed.size(); ++index) {
        if (needed[index]) {
            const std::vector<ImageMention>& images = reader.stages[index].images;
            mentions.insert(mentions.end(), images.begin(), images.end());
        }
    }
    for (const ImageMention& mention : mentions) {
        const auto fault = [&](const char* what) {
            return fmt::format("{}:{}: the image {} {}", file, mention.line,
                               quote(text.substr(mention.offset, mention.size)), what);
        };
        if (mention.image.empty()) {
            throw Error(fault("is empty"),
                        "give its ARG a default above the first FROM, or pass --build-arg");
        }
        if (mention.image.find("${") != npos) {
            throw Error(fault("uses a form of variable that Brolga does not expand"),
                        "write ${NAME}, ${NAME:-default} or ${NAME:+text}");
        }
    }
    return mentions;
}

std::string replace_images(std::string text, const std::vector<ImageMention>& mentions,
                           const std::vector<std::string>& names) {
    for (size_t index = mentions.size(); index-- > 0;) {
        text.replace(mentions[index].offset, mentions[index].size, names.at(index));
    }
    return text;
}

}  // namespace brolga::runtime
