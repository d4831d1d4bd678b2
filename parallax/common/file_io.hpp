#pragma once

#include <cstdint>
#include <string_view>

// Positioned reads and writes, which threads can share a descriptor for.
namespace brolga::parallax {

/// Short only at the end of the file; `name` is what an error calls it.
size_t read_up_to(int fd, uint64_t offset, char* buffer, size_t size, std::string_view name);

/// Writes part of the image that is being made.
void write_output(int fd, uint64_t offset, std::string_view data);

/// Asks the disk to start on the output from `started` up to `end`, once that is worth while, so
/// that the final sync is short and dirty pages do not fill a job's memory. Advances `started`.
void start_writeback(int fd, uint64_t& started, uint64_t end);

/// The checksum that guards finished blocks and the layer index against accidents.
uint32_t checksum(std::string_view data, uint32_t so_far = 0);

}  // namespace brolga::parallax
