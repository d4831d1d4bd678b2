// import_limit IMAGE LAYER...: the CPU time that no converter with these libraries can avoid.
// For each gzip layer, prints the seconds to inflate it, to hash it before and after, and to
// compress its files' bytes as the SquashFS file IMAGE was; then those bytes before and after.
#include <err.h>
#include <isa-l/igzip_lib.h>
#include <openssl/evp.h>
#include <sqfs/compressor.h>
#include <sqfs/io.h>
#include <sqfs/super.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

enum { chunk_size = 512 << 10, tar_block = 512 };

static struct totals {
    double inflate, hash, compress;
    size_t file_bytes, compressed_bytes;
} total;
static sqfs_compressor_t* compressor;
static uint8_t block[SQFS_MAX_BLOCK_SIZE];
static size_t block_size, block_used;

static double cpu_time(void) {
    struct timespec time;
    clock_gettime(CLOCK_THREAD_CPUTIME_ID, &time);
    return time.tv_sec + time.tv_nsec / 1e9;
}

static size_t least(size_t a, size_t b) {
    return a < b ? a : b;
}

static void open_compressor(const char* image) {
    sqfs_file_t* file = sqfs_open_file(image, SQFS_FILE_OPEN_READ_ONLY);
    sqfs_super_t super;
    if (!file || sqfs_super_read(&super, file) != 0) {
        errx(1, "%s is not a SquashFS file", image);
    }
    sqfs_compressor_config_t config;
    sqfs_compressor_config_init(&config, super.compression_id, super.block_size, 0);
    const int has_level = super.compression_id != SQFS_COMP_LZ4 &&
                          super.compression_id != SQFS_COMP_XZ &&
                          (super.flags & SQFS_FLAG_COMPRESSOR_OPTIONS);
    // zstd's and gzip's options start with the level, after a header of two bytes.
    if ((has_level && file->read_at(file, sizeof super + 2, &config.level, 4) != 0) ||
        sqfs_compressor_create(&config, &compressor) != 0) {
        errx(1, "cannot compress as %s was", image);
    }
    block_size = super.block_size;
}

static void compress(const uint8_t* data, size_t size) {
    static uint8_t output[2 * SQFS_MAX_BLOCK_SIZE];
    total.file_bytes += size;
    for (size_t count; size > 0; data += count, size -= count) {
        count = least(size, block_size - block_used);
        memcpy(block + block_used, data, count);
        if ((block_used += count) == block_size) {
            const double start = cpu_time();
            const int stored =
                compressor->do_block(compressor, block, block_size, output, sizeof output);
            total.compress += cpu_time() - start;
            total.compressed_bytes += stored > 0 ? (size_t)stored : block_size;
            block_used = 0;
        }
    }
}

// Only the data of regular files is compressed. `size` is of whole tar blocks.
static void parse(const uint8_t* tar, size_t size) {
    static size_t left;
    static int is_file;
    for (const uint8_t* end = tar + size; tar < end; tar += tar_block) {
        if (left == 0) {
            left = strtoull((const char*)tar + 124, NULL, 8);
            is_file = tar[156] == '0';
        } else {
            const size_t count = least(left, tar_block);
            compress(tar, is_file ? count : 0);
            left -= count;
        }
    }
}

static void hash(EVP_MD_CTX* context, const uint8_t* data, size_t size) {
    const double start = cpu_time();
    EVP_DigestUpdate(context, data, size);
    total.hash += cpu_time() - start;
}

static void measure(const char* path, EVP_MD_CTX* digest) {
    static uint8_t input[chunk_size], output[chunk_size];
    static struct inflate_state state;
    FILE* blob = fopen(path, "rb");
    if (!blob) {
        err(1, "%s", path);
    }
    isal_inflate_init(&state);
    size_t used = 0;
    for (int ended = 0; !ended;) {
        if (state.avail_in == 0) {
            state.next_in = input;
            state.avail_in = fread(input, 1, chunk_size, blob);
            hash(digest, input, state.avail_in);
        }
        const int has_input = state.avail_in > 0;
        if (has_input && state.block_state == ISAL_BLOCK_FINISH) {
            isal_inflate_reset(&state);
        }
        state.crc_flag = ISAL_GZIP;
        state.next_out = output + used;
        state.avail_out = chunk_size - used;
        const double start = cpu_time();
        if (isal_inflate(&state) != ISAL_DECOMP_OK) {
            errx(1, "%s is not gzip data", path);
        }
        total.inflate += cpu_time() - start;
        used = chunk_size - state.avail_out;
        ended = !has_input && used < chunk_size;
        if (used == chunk_size || ended) {
            hash(digest, output, used);
            parse(output, used);
            used = 0;
        }
    }
    if (state.block_state != ISAL_BLOCK_FINISH) {
        errx(1, "%s is cut short", path);
    }
    fclose(blob);
}

int main(int argc, char** argv) {
    EVP_MD_CTX* digest = EVP_MD_CTX_new();
    if (argc < 3 || !digest || !EVP_DigestInit(digest, EVP_sha256())) {
        errx(2, "needs an image, its layers, and SHA-256");
    }
    open_compressor(argv[1]);
    for (int layer = 2; layer < argc; ++layer) {
        total = (struct totals){0};
        measure(argv[layer], digest);
        printf("%f %f %f %zu %zu\n", total.inflate, total.hash, total.compress, total.file_bytes,
               total.compressed_bytes);
    }
    return 0;
}
