/* Digests and sketches of tensors in main memory, in one pass and without a copy.
 * docs/formats.md defines both, and operators.py computes the same on any device. */

#include <math.h>
#include <stdint.h>
#include <string.h>
#ifdef __AVX2__
#include <immintrin.h>
#endif

enum { BUCKETS = 8, WIDTH = BUCKETS * 509 };

/* In the order of KINDS in native.py. */
enum { FLOAT32, FLOAT64, BFLOAT16, FLOAT16, INT64, INT32, INT16, INT8, UINT8, BOOL };

typedef struct { int64_t kind, count, start; } Piece;
typedef struct { uint64_t digest; double sketch[BUCKETS], squares; } Fingerprint;

static int32_t column_keys[WIDTH];
static uint32_t column_signs[WIDTH]; /* a float's sign bit */

static uint64_t mix(uint64_t n) {
    n = (n + 1) * 0x9E3779B97F4A7C15u;
    n = (n ^ n >> 30) * 0xBF58476D1CE4E5B9u;
    n = (n ^ n >> 27) * 0x94D049BB133111EBu;
    return n ^ n >> 31;
}

__attribute__((constructor)) static void make_keys(void) {
    for (int column = 0; column < WIDTH; column++) {
        column_keys[column] = (int32_t)(mix(2 * column) >> 33 | 1);
        column_signs[column] = column >= BUCKETS && mix(2 * column) & 1 ? 1u << 31 : 0;
    }
}

static uint64_t row_key(int64_t row) { return mix(2 * row + 1) >> 1 | 1; }
static double row_sign(int64_t row) { return row && mix(2 * row + 1) & 1 ? -1 : 1; }

/* Runs its body for each part of a row that the indices from `start` on cover. */
#define EACH_ROW(start, count)                                                         \
    for (int64_t done = 0, row = (start) / WIDTH, column = (start) % WIDTH, width;     \
         (width = (count) - done < WIDTH - column ? (count) - done : WIDTH - column);  \
         done += width, row++, column = 0)

#define DEFINE_DIGEST(name, Word)                                             \
    static uint64_t name(const Word *words, int64_t count, int64_t start) {   \
        uint64_t total = 0;                                                   \
        EACH_ROW(start, count) {                                              \
            uint64_t sum = 0;                                                 \
            for (int64_t i = 0; i < width; i++)                               \
                sum += (int64_t)words[done + i] * column_keys[column + i];    \
            total += sum * row_key(row);                                      \
        }                                                                     \
        return total;                                                         \
    }

DEFINE_DIGEST(digest8, int8_t)
DEFINE_DIGEST(digest16, int16_t)
DEFINE_DIGEST(digest32, int32_t)

static int size_of(int64_t kind) { return (int[]){4, 8, 2, 2, 8, 4, 2, 1, 1, 1}[kind]; }

static uint64_t digest(const void *data, Piece piece) {
    switch (size_of(piece.kind)) {
    case 1: return digest8(data, piece.count, piece.start);
    case 2: return digest16(data, piece.count, piece.start);
    case 4: return digest32(data, piece.count, piece.start);
    default: return digest32(data, 2 * piece.count, 2 * piece.start);
    }
}

static inline float from_bits(uint32_t bits) {
    float value;
    memcpy(&value, &bits, sizeof value);
    return value;
}

static inline float from_bfloat16(uint16_t bits) { return from_bits((uint32_t)bits << 16); }

static inline double from_float16(uint16_t bits) {
    int exponent = bits >> 10 & 31, fraction = bits & 1023;
    double size = exponent == 31 ? (fraction ? NAN : INFINITY)
                  : exponent     ? from_bits((uint32_t)(exponent + 112) << 23 | fraction << 13)
                                 : fraction * 0x1p-24;
    return bits >> 15 ? -size : size;
}

#define DEFINE_SKETCH(name, Element, to_number)                                          \
    static void name(const Element *data, Piece piece, Fingerprint *out) {               \
        EACH_ROW(piece.start, piece.count) {                                             \
            double sums[BUCKETS] = {0}, squares[BUCKETS] = {0};                          \
            for (int64_t i = 0; i < width; i += BUCKETS)                                 \
                for (int lane = 0; lane < BUCKETS && i + lane < width; lane++) {         \
                    double value = to_number(data[done + i + lane]);                     \
                    sums[lane] += value * from_bits(0x3F800000 | column_signs[column + i + lane]); \
                    squares[lane] += value * value;                                      \
                }                                                                        \
            for (int lane = 0; lane < BUCKETS; lane++) {                                 \
                out->sketch[(column + lane) % BUCKETS] += row_sign(row) * sums[lane];    \
                out->squares += squares[lane];                                           \
            }                                                                            \
        }                                                                                \
    }

DEFINE_SKETCH(sketch_float32, float, (double))
DEFINE_SKETCH(sketch_float64, double, (double))
DEFINE_SKETCH(sketch_bfloat16, uint16_t, from_bfloat16)
DEFINE_SKETCH(sketch_float16, uint16_t, from_float16)
DEFINE_SKETCH(sketch_int64, int64_t, (double))
DEFINE_SKETCH(sketch_int32, int32_t, (double))
DEFINE_SKETCH(sketch_int16, int16_t, (double))
DEFINE_SKETCH(sketch_int8, int8_t, (double))
DEFINE_SKETCH(sketch_uint8, uint8_t, (double))

static void add(const void *data, Piece piece, Fingerprint *out) {
    out->digest += digest(data, piece);
    switch (piece.kind) {
    case FLOAT32: sketch_float32(data, piece, out); break;
    case FLOAT64: sketch_float64(data, piece, out); break;
    case BFLOAT16: sketch_bfloat16(data, piece, out); break;
    case FLOAT16: sketch_float16(data, piece, out); break;
    case INT64: sketch_int64(data, piece, out); break;
    case INT32: sketch_int32(data, piece, out); break;
    case INT16: sketch_int16(data, piece, out); break;
    case INT8: sketch_int8(data, piece, out); break;
    default: sketch_uint8(data, piece, out);
    }
}

#ifdef __AVX2__
/* Nearly all bytes of a training are float32. `width` is a multiple of BUCKETS. */
static void add_float32_row(const float *data, int64_t row, int64_t column, int64_t width,
                            Fingerprint *out) {
    __m256i products = _mm256_setzero_si256();
    __m256d low = _mm256_setzero_pd(), high = low, squares[4] = {low, low, low, low};
    for (int64_t i = 0; i < width; i += BUCKETS) {
        __m256 values = _mm256_loadu_ps(data + i);
        __m256 keys = _mm256_loadu_ps((const float *)column_keys + column + i);
        __m256 signs = _mm256_loadu_ps((const float *)column_signs + column + i);
        __m256i even = _mm256_mul_epi32((__m256i)values, (__m256i)keys);
        __m256i odd = _mm256_mul_epi32((__m256i)_mm256_movehdup_ps(values),
                                       (__m256i)_mm256_movehdup_ps(keys));
        products = _mm256_add_epi64(products, _mm256_add_epi64(even, odd));
        values = _mm256_xor_ps(values, signs);
        __m256d first = _mm256_cvtps_pd(_mm256_castps256_ps128(values));
        __m256d second = _mm256_cvtps_pd(_mm256_extractf128_ps(values, 1));
        low += first, high += second;
        /* Two pairs of sums take turns, so that neither waits for its last addition. */
        __m256d a = _mm256_fmadd_pd(first, first, squares[0]);
        __m256d b = _mm256_fmadd_pd(second, second, squares[1]);
        squares[0] = squares[2], squares[1] = squares[3], squares[2] = a, squares[3] = b;
        /* The processor's own prefetching stops at the end of each page. */
        __builtin_prefetch(data + i + 2048);
    }
    __m256d all = squares[0] + squares[1] + squares[2] + squares[3];
    for (int lane = 0; lane < 4; lane++) {
        out->digest += (uint64_t)products[lane] * row_key(row);
        out->sketch[lane] += row_sign(row) * low[lane];
        out->sketch[lane + 4] += row_sign(row) * high[lane];
        out->squares += all[lane];
    }
}

static void add_float32(const float *data, Piece piece, Fingerprint *out) {
    int64_t head = -piece.start & (BUCKETS - 1);
    if (piece.count < head + BUCKETS) return add(data, piece, out);
    int64_t body = (piece.count - head) / BUCKETS * BUCKETS, end = head + body;
    add(data, (Piece){FLOAT32, head, piece.start}, out);
    EACH_ROW(piece.start + head, body) add_float32_row(data + head + done, row, column, width, out);
    add(data + end, (Piece){FLOAT32, piece.count - end, piece.start + end}, out);
}
#else
#define add_float32 add
#endif

/* `out` comes in as zeros. */
void fingerprints(int count, const Piece *pieces, const void **data, Fingerprint *out) {
    for (int i = 0; i < count; i++)
        if (pieces[i].kind == FLOAT32) add_float32(data[i], pieces[i], out + i);
        else add(data[i], pieces[i], out + i);
}

/* `request` is the data's address, its kind, the number of samples and the elements in each. */
void sample_digests(const int64_t *request, uint64_t *out) {
    Piece sample = {request[1], request[3], 0};
    for (int64_t i = 0; i < request[2]; i++)
        out[i] = digest((const char *)request[0] + i * sample.count * size_of(sample.kind), sample);
}
