#pragma once

#include <algorithm>
#include <chrono>
#include <exception>
#include <optional>
#include <string>
#include <string_view>
#include <tuple>
#include <type_traits>
#include <variant>

#include "base/error.hpp"
#include "base/text.hpp"
#include "base/wire.hpp"

/// Lets a struct travel between Brolga's processes. It follows the struct, in its namespace, and
/// must name every field, or it does not compile. The names travel too, so a program refuses the
/// message of a release in which they differ.
#define BROLGA_MESSAGE(Type, ...)                                                           \
    constexpr std::string_view message_kind(const Type*) {                                  \
        return #Type "(" #__VA_ARGS__ ")";                                                  \
    }                                                                                       \
    template <typename Message>                                                             \
    requires std::is_same_v<std::remove_const_t<Message>, Type>                             \
    auto message_fields([[maybe_unused]] Message& message) {                                \
        __VA_OPT__(auto& [__VA_ARGS__] = message;) /* NOLINT(bugprone-macro-parentheses) */ \
        return std::tie(__VA_ARGS__);                                                       \
    }                                                                                       \
    static_assert(std::is_aggregate_v<Type>)

// Typed messages, on top of base/wire.hpp's lists of words.
namespace brolga::join {

/// What cannot be decoded was written by another release.
class OtherRelease : public Error {
public:
    OtherRelease();
};

/// The answer that takes the place of any other. Its form is the same in every release.
wire::Words failure(const std::exception& error);
/// Throws the failure, if `answer` is one.
void check_answer(const wire::Words& answer);

wire::Words unpack_words(std::string_view bytes);

template <typename T>
concept Message = requires(const T* type) {
    message_kind(type);
};

/// One word, for a message, a number, a string, or a collection of these.
template <typename T>
std::string to_bytes(const T& value);
template <typename T>
T from_bytes(std::string_view bytes);

template <Message T>
wire::Words encode(const T& message) {
    return std::apply(
        [&](const auto&... fields) {
            return wire::Words{std::string(message_kind(&message)), to_bytes(fields)...};
        },
        message_fields(message));
}

template <Message T>
bool is(const wire::Words& words) {
    return !words.empty() && words[0] == message_kind(static_cast<const T*>(nullptr));
}

/// Throws the failure that came instead, or `OtherRelease`.
template <Message T>
T decode(const wire::Words& words) {
    T message{};
    std::apply(
        [&](auto&... fields) {
            if (words.size() != sizeof...(fields) + 1 || !is<T>(words)) {
                check_answer(words);
                throw OtherRelease();
            }
            [[maybe_unused]] size_t at = 0;
            ((fields = from_bytes<std::remove_reference_t<decltype(fields)>>(words[++at])), ...);
        },
        message_fields(message));
    return message;
}

/// The same for whichever of a variant's messages `words` holds.
template <typename Variant, size_t index = 0>
Variant decode_any(const wire::Words& words) {
    using Candidate = std::variant_alternative_t<index, Variant>;
    if constexpr (index + 1 < std::variant_size_v<Variant>) {
        if (!is<Candidate>(words)) {
            return decode_any<Variant, index + 1>(words);
        }
    }
    return decode<Candidate>(words);
}

template <typename T>
std::string to_bytes(const T& value) {
    if constexpr (std::is_same_v<T, std::string>) {
        return value;
    } else if constexpr (Message<T>) {
        return wire::pack(encode(value));
    } else if constexpr (std::is_integral_v<T> || std::is_enum_v<T>) {
        return std::to_string(static_cast<int64_t>(value));
    } else if constexpr (std::is_same_v<T, std::chrono::seconds>) {
        return to_bytes(value.count());
    } else if constexpr (requires { value.has_value(); }) {
        return value ? wire::pack({to_bytes(*value)}) : "";
    } else {
        wire::Words words;
        for (const auto& element : value) {
            if constexpr (requires { typename T::mapped_type; }) {
                words.push_back(to_bytes(element.first));
                words.push_back(to_bytes(element.second));
            } else {
                words.push_back(to_bytes(element));
            }
        }
        return wire::pack(words);
    }
}

template <typename T>
T from_bytes(std::string_view bytes) {
    if constexpr (std::is_same_v<T, std::string>) {
        return T(bytes);
    } else if constexpr (Message<T>) {
        return decode<T>(unpack_words(bytes));
    } else if constexpr (std::is_integral_v<T> || std::is_enum_v<T> ||
                         std::is_same_v<T, std::chrono::seconds>) {
        const auto number = parse_number<int64_t>(bytes);
        return number ? static_cast<T>(*number) : throw OtherRelease();
    } else {
        const wire::Words words = unpack_words(bytes);
        T value;
        for (auto word = words.begin(); word != words.end(); ++word) {
            if constexpr (requires { value.has_value(); }) {
                value = from_bytes<typename T::value_type>(*word);
            } else if constexpr (requires { typename T::mapped_type; }) {
                auto& mapped = value[from_bytes<typename T::key_type>(*word)];
                mapped = ++word != words.end() ? from_bytes<typename T::mapped_type>(*word)
                                               : throw OtherRelease();
            } else {
                value.insert(value.end(), from_bytes<typename T::value_type>(*word));
            }
        }
        return value;
    }
}

}  // namespace brolga::join
