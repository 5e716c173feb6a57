/* Digests and sketches of tensors in main memory, in one pass and without a copy.
 * docs/formats.md defines both, and operators.py computes the same on any device. */

#include <fenv.h>
#include <math.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>
#ifdef __AVX2__
#include <immintrin.h>
#endif

enum { BUCKETS = 8, WIDTH = BUCKETS * 509 };
/* Rows in a task, tasks that the threads get at a time, and elements worth waking them for. */
enum { TASK_ROWS = 16, WAVE = 512, WORTH_SHARING = 1 << 18 };

/* In the order of KINDS in native.py. */
enum { FLOAT32, FLOAT64, BFLOAT16, FLOAT16, INT64, INT32, INT16, INT8, UINT8, BOOL };

typedef struct { int64_t kind, count, start; } Piece;
typedef struct { uint64_t digest; double sketch[BUCKETS], squares; } Fingerprint;
typedef struct { double sums[BUCKETS], squares[BUCKETS]; } Row;
/* Each row has sums of its own. They are added up in order, whichever thread has made them. */
typedef struct {
    const void *data;
    Piece piece;
    Fingerprint *out;
    uint64_t digest;
    Row rows[TASK_ROWS];
} Task;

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

static inline float column_sign(int64_t at) { return from_bits(0x3F800000 | column_signs[at]); }

#define DEFINE_SKETCH(name, Element, to_number)                                   \
    static void name(const Element *data, Piece piece, Row *out) {                \
        EACH_ROW(piece.start, piece.count) {                                      \
            double sums[BUCKETS] = {0}, squares[BUCKETS] = {0};                   \
            for (int64_t i = 0; i < width; i += BUCKETS)                          \
                for (int lane = 0; lane < BUCKETS && i + lane < width; lane++) {  \
                    double value = to_number(data[done + i + lane]);              \
                    sums[lane] += value * column_sign(column + i + lane);         \
                    squares[lane] += value * value;                               \
                }                                                                 \
            for (int lane = 0; lane < BUCKETS; lane++) {                          \
                out->sums[(column + lane) % BUCKETS] = sums[lane];                \
                out->squares[lane] = squares[lane];                               \
            }                                                                     \
            out++;                                                                \
        }                                                                         \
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

#ifdef __AVX2__
/* Nearly all bytes of a training are float32. `width` is a multiple of BUCKETS. */
static uint64_t float32_row(const float *data, int64_t column, int64_t width, Row *out) {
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
    _mm256_storeu_pd(out->sums, low);
    _mm256_storeu_pd(out->sums + 4, high);
    _mm256_storeu_pd(out->squares, squares[0] + squares[1] + squares[2] + squares[3]);
    _mm256_storeu_pd(out->squares + 4, _mm256_setzero_pd());
    return (uint64_t)products[0] + products[1] + products[2] + products[3];
}

#ifdef __AVX512F__
enum { ABREAST = 4 };

static inline __m256d low_half(__m512d all) { return _mm512_castpd512_pd256(all); }
static inline __m256d high_half(__m512d all) { return _mm512_extractf64x4_pd(all, 1); }

/* The same sums, bit for bit, of several whole rows at once. These share the loads of their keys,
 * and keep more reads from memory under way. */
static uint64_t float32_rows(const float *data, int64_t row, Row *out) {
    __m512i products[ABREAST] = {0};
    __m512d sums[ABREAST] = {0}, even[ABREAST] = {0}, odd[ABREAST] = {0};
    int i = 0;
    for (; i < WIDTH - BUCKETS; i += 2 * BUCKETS) {
        __m512i keys = _mm512_loadu_si512(column_keys + i), odd_keys = _mm512_srli_epi64(keys, 32);
        __m512 signs = (__m512)(_mm512_loadu_si512(column_signs + i) | (__m512i)_mm512_set1_ps(1));
        __m512d first_signs = _mm512_cvtps_pd((__m256)low_half((__m512d)signs));
        __m512d second_signs = _mm512_cvtps_pd((__m256)high_half((__m512d)signs));
#pragma GCC unroll 8
        for (int r = 0; r < ABREAST; r++) {
            const float *at = data + r * WIDTH + i;
            __m512i words = _mm512_loadu_si512(at);
            __m512i more = _mm512_mul_epi32(_mm512_srli_epi64(words, 32), odd_keys);
            more = _mm512_add_epi64(more, _mm512_mul_epi32(words, keys));
            products[r] = _mm512_add_epi64(products[r], more);
            __m512d first = _mm512_cvtps_pd(_mm256_loadu_ps(at));
            __m512d second = _mm512_cvtps_pd(_mm256_loadu_ps(at + BUCKETS));
            sums[r] = _mm512_fmadd_pd(first, first_signs, sums[r]);
            sums[r] = _mm512_fmadd_pd(second, second_signs, sums[r]);
            even[r] = _mm512_fmadd_pd(first, first, even[r]);
            odd[r] = _mm512_fmadd_pd(second, second, odd[r]);
            __builtin_prefetch(at + ABREAST * WIDTH);
        }
    }
    /* A row has an odd number of groups, so one is left. */
    __m512i keys = _mm512_cvtepi32_epi64(_mm256_loadu_si256((const void *)(column_keys + i)));
    __m256 signs = _mm256_loadu_ps((const float *)column_signs + i);
    uint64_t total = 0;
#pragma GCC unroll 8
    for (int r = 0; r < ABREAST; r++) {
        __m256 values = _mm256_loadu_ps(data + r * WIDTH + i);
        __m512i words = _mm512_cvtepi32_epi64((__m256i)values);
        products[r] = _mm512_add_epi64(products[r], _mm512_mul_epi32(words, keys));
        for (int lane = 0; lane < 8; lane++) total += products[r][lane] * row_key(row + r);
        __m512d last = _mm512_cvtps_pd(_mm256_xor_ps(values, signs));
        even[r] = _mm512_fmadd_pd(last, last, even[r]);
        __m256d squares = low_half(odd[r]) + high_half(odd[r]) + low_half(even[r]);
        _mm512_storeu_pd(out[r].sums, sums[r] + last);
        _mm256_storeu_pd(out[r].squares, squares + high_half(even[r]));
        _mm256_storeu_pd(out[r].squares + 4, _mm256_setzero_pd());
    }
    return total;
}
#endif

static uint64_t float32_groups(const float *data, Piece piece, Row *out) {
    uint64_t total = 0;
    EACH_ROW(piece.start, piece.count) {
#ifdef __AVX512F__
        if (!column && piece.count - done >= ABREAST * WIDTH) {
            total += float32_rows(data + done, row, out);
            width = ABREAST * WIDTH, row += ABREAST - 1, out += ABREAST;
            continue;
        }
#endif
        total += float32_row(data + done, column, width, out++) * row_key(row);
    }
    return total;
}
#endif

static void work(Task *task) {
    const void *data = task->data;
    Piece piece = task->piece;
    Row *out = task->rows;
#ifdef __AVX2__
    if (piece.kind == FLOAT32 && !(piece.start % BUCKETS) && !(piece.count % BUCKETS)) {
        task->digest = float32_groups(data, piece, out);
        return;
    }
#endif
    task->digest = digest(data, piece);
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

static void add_up(const Task *task) {
    Fingerprint total = *task->out;
    const Row *each = task->rows;
    total.digest += task->digest;
    EACH_ROW(task->piece.start, task->piece.count) {
        for (int lane = 0; lane < BUCKETS; lane++) {
            total.sketch[lane] += row_sign(row) * each->sums[lane];
            total.squares += each->squares[lane];
        }
        each++;
    }
    *task->out = total;
}

/* How many of a piece's elements, from `done` on, make its next task. */
static int64_t next_count(Piece piece, int64_t done) {
    int64_t start = piece.start + done, left = piece.count - done;
#ifdef __AVX2__
    /* What is no whole group, at either end, is a task of its own. */
    int64_t head = -piece.start & (BUCKETS - 1);
    if (piece.kind == FLOAT32 && piece.count >= head + BUCKETS && left >= BUCKETS)
        left = done < head ? head : left / BUCKETS * BUCKETS;
#endif
    int64_t most = TASK_ROWS * WIDTH - start % WIDTH;
    return left < most ? left : most;
}

/* OpenMP's GOMP_parallel. With 0 threads it takes the calling thread's team as it is. */
typedef void Parallel(void (*body)(void *), void *argument, unsigned threads, unsigned flags);
typedef struct { Task *tasks; int count, next; fenv_t modes; } Wave;

static void share(void *argument) {
    Wave *wave = argument;
    /* torch.set_flush_denormal reaches only the thread that calls it. */
    fenv_t own;
    fegetenv(&own);
    fesetenv(&wave->modes);
    for (int at; (at = __atomic_fetch_add(&wave->next, 1, __ATOMIC_RELAXED)) < wave->count;)
        work(wave->tasks + at);
    fesetenv(&own);
}

static void work_off(Wave *wave, Parallel *parallel) {
    if (parallel && wave->count > 1) {
        fegetenv(&wave->modes);
        parallel(share, wave, 0, 0);
    } else if (wave->count) {
        work(wave->tasks);
    }
    for (int at = 0; at < wave->count; at++) add_up(wave->tasks + at);
    wave->count = wave->next = 0;
}

/* `request` is the number of pieces, a Parallel or 0, and then the address of each piece.
 * `out` comes in as zeros. */
void fingerprints(const int64_t *request, const Piece *pieces, Fingerprint *out) {
    int64_t elements = 0;
    for (int64_t i = 0; i < request[0]; i++) elements += pieces[i].count;
    Task only, *many = request[1] && elements >= WORTH_SHARING ? malloc(WAVE * sizeof only) : NULL;
    Parallel *parallel = many ? (Parallel *)request[1] : NULL;
    Wave wave = {many ? many : &only};
    for (int64_t i = 0; i < request[0]; i++) {
        Piece piece = pieces[i];
        for (int64_t done = 0, count; (count = next_count(piece, done)); done += count) {
            Task *task = wave.tasks + wave.count++;
            task->data = (const char *)request[2 + i] + done * size_of(piece.kind);
            task->piece = (Piece){piece.kind, count, piece.start + done};
            task->out = out + i;
            if (wave.count == (many ? WAVE : 1)) work_off(&wave, parallel);
        }
    }
    work_off(&wave, parallel);
    free(many);
}

/* `request` is the data's address, its kind, the number of samples and the elements in each. */
void sample_digests(const int64_t *request, uint64_t *out) {
    Piece sample = {request[1], request[3], 0};
    for (int64_t i = 0; i < request[2]; i++)
        out[i] = digest((const char *)request[0] + i * sample.count * size_of(sample.kind), sample);
}
