#include "parallax/common/json_walk.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <istream>
#include <set>

#include "base/text.hpp"
#include "parallax/common/json.hpp"

namespace brolga::parallax {

namespace {

using Kind = JsonValue::Kind;

/// The parser does not say where it is, but the buffer that feeds it can.
class Buffer : public std::streambuf {
public:
    explicit Buffer(std::string_view text) {
        char* start = const_cast<char*>(text.data());
        setg(start, start, start + text.size());
    }
    size_t position() const { return gptr() - eback(); }
};

class Walker : public Json::json_sax_t {
public:
    Walker(std::string_view text, const std::string& what, RepeatedKeys repeated,
           const std::function<void(const JsonValue&)>& visit)
        : text_(text), what_(what), repeated_(repeated), visit_(visit), buffer_(text) {}

    void run() {
        // The parser would take a null byte for the end.
        if (const size_t null = text_.find('\0'); null != std::string_view::npos) {
            fail(null, "this is not JSON: it holds a null byte, as UTF-16 does");
        }
        std::istream stream(&buffer_);
        Json::sax_parse(stream, this);
    }

    bool null() override { return scalar(Kind::other); }
    bool boolean(bool /*value*/) override { return scalar(Kind::other); }
    bool number_integer(number_integer_t /*value*/) override { return scalar(Kind::other); }
    bool number_unsigned(number_unsigned_t /*value*/) override { return scalar(Kind::other); }
    bool number_float(number_float_t /*value*/, const string_t& /*text*/) override {
        return scalar(Kind::other);
    }
    bool binary(binary_t& /*value*/) override { return scalar(Kind::other); }
    bool string(string_t& value) override { return scalar(Kind::string, value); }
    bool start_object(size_t /*size*/) override { return open(Kind::object); }
    bool start_array(size_t /*size*/) override { return open(Kind::array); }
    bool end_object() override { return close(); }
    bool end_array() override { return close(); }

    bool key(string_t& name) override {
        if (repeated_ == RepeatedKeys::refuse && !open_.back().keys.insert(name).second) {
            fail(here(), "the key " + quote(name.substr(0, 100)) + " is given twice");
        }
        path_.back() = name;
        return true;
    }

    bool parse_error(size_t /*position*/, const std::string& /*token*/,
                     const Json::exception& error) override {
        // What follows the semicolon quotes the text, which may be long or hold a secret.
        std::string_view reason = error.what();
        const size_t dash = reason.find(" - ");
        reason = dash == std::string_view::npos ? "a number is too large" : reason.substr(dash + 3);
        fail(here(), fmt::format("this is not JSON: {}", reason.substr(0, reason.find(';'))));
    }

private:
    struct Open {
        Kind kind;
        size_t offset;
        size_t count = 0;
        std::set<std::string> keys;
    };

    size_t here() const { return std::max<size_t>(buffer_.position(), 1) - 1; }

    [[noreturn]] void fail(size_t offset, const std::string& problem) const {
        throw Error(fmt::format("{}:{}: {}", what_, line_at(text_, offset), problem));
    }

    void next_element() {
        if (!open_.empty() && open_.back().kind == Kind::array) {
            path_.back() = fmt::format("[{}]", open_.back().count++);
        }
    }

    bool scalar(Kind kind, std::string_view text = {}) {
        next_element();
        visit_({path_, kind, text, here()});
        return true;
    }

    bool open(Kind kind) {
        if (open_.size() == max_json_depth) {
            fail(here(), "it is nested more than 64 levels deep");
        }
        next_element();
        open_.push_back({kind, here()});
        path_.emplace_back();
        return true;
    }

    bool close() {
        const Open closed = std::move(open_.back());
        open_.pop_back();
        path_.pop_back();
        visit_({path_, closed.kind, text_.substr(closed.offset, here() + 1 - closed.offset),
                closed.offset});
        return true;
    }

    std::string_view text_;
    const std::string& what_;
    RepeatedKeys repeated_;
    const std::function<void(const JsonValue&)>& visit_;
    Buffer buffer_;
    std::vector<Open> open_;
    std::vector<std::string> path_;
};

}  // namespace

void walk_json(std::string_view text, const std::string& what, RepeatedKeys repeated,
               const std::function<void(const JsonValue&)>& visit) {
    Walker(text, what, repeated, visit).run();
}

size_t line_at(std::string_view text, size_t offset) {
    text = text.substr(0, offset);
    return 1 + std::count(text.begin(), text.end(), '\n');
}

}  // namespace brolga::parallax
