// The kernels of package vision, which can also do the work of each in Go.
//
// This file is also plain C, so that the tests' fake GPU can run it with one thread to a block. That is why memory
// is reached through AT, and why the threads of a block share their work by loops that step by THREADS.

#ifdef __CUDACC__
typedef unsigned char uint8_t;
typedef unsigned short uint16_t;
typedef unsigned uint32_t;
typedef int int32_t;
typedef unsigned long long uint64_t;
#define KERNEL(name) extern "C" __global__ void name(uint64_t jobs)
#define FUNCTION static __device__ __forceinline__
#define AT(type, address) (*(type *)(address))
#define THREAD threadIdx.x
#define THREADS blockDim.x
#endif

// Every kernel has this many threads to a block, and takes an array with a job for each blockIdx.y.
enum { BLOCK = 256 };

#define JOB(type) AT(const type, jobs + blockIdx.y * sizeof(type))
#define EACH_IN_BLOCK(i, n) for (uint32_t i = blockIdx.x * BLOCK + THREAD; i < (blockIdx.x + 1) * BLOCK && i < (uint32_t)(n); i += THREADS)

// From pictures to a model's input

typedef struct {
  uint64_t address;
  int32_t stride, step; // the bytes from row to row, and from sample to sample
} Channel;

typedef struct {
  int32_t y, black, rv, gu, gv, bu; // 16-bit fixed point, apart from black. y is 0 for RGB.
} Matrix;

// Axis maps positions of the input to those of the upright picture.
typedef struct {
  uint64_t taps;        // for each of count positions, stride int32s: the first source position, their number, and weights
  int32_t start, count; // the part of the input that the picture covers
  int32_t stride, size; // size is the input's
} Axis;

enum { ONE_PASS, X_FIRST, Y_FIRST };

typedef struct {
  Channel channels[3];
  Matrix matrix;
  int32_t width, height, shift_x, shift_y; // as stored; the shifts are those of the chroma
  int32_t transpose, flip_x, flip_y, passes;
  Axis x, y;
  uint64_t lines; // between two passes: the source rows or columns that are needed, resampled, a uint32 to a pixel
  int32_t first_line, line_count;
  uint64_t output, values; // values has an element of the input, in a uint32, for each channel and level
  int32_t element_size, pixel_step, channel_offsets[3], padding[3];
} Picture;

typedef struct {
  int32_t c[3];
} Pixel;

FUNCTION int32_t clamp_level(int32_t v) { return v < 0 ? 0 : v > 255 ? 255 : v; }

FUNCTION int32_t sample(const Channel *c, int32_t x, int32_t y) {
  return AT(const uint8_t, c->address + (uint64_t)y * c->stride + (uint64_t)x * c->step);
}

// read_pixel gives the RGB of a pixel of the upright picture.
FUNCTION Pixel read_pixel(const Picture *p, int32_t upright_x, int32_t upright_y) {
  int32_t x = p->transpose ? upright_y : upright_x, y = p->transpose ? upright_x : upright_y;
  if (p->flip_x) x = p->width - 1 - x;
  if (p->flip_y) y = p->height - 1 - y;
  Pixel v = {{sample(&p->channels[0], x, y), sample(&p->channels[1], x >> p->shift_x, y >> p->shift_y),
              sample(&p->channels[2], x >> p->shift_x, y >> p->shift_y)}};
  const Matrix *m = &p->matrix;
  if (!m->y) return v;
  int32_t luma = (v.c[0] > m->black ? v.c[0] - m->black : 0) * m->y + (1 << 15), cb = v.c[1] - 128, cr = v.c[2] - 128;
  Pixel rgb = {{clamp_level((luma + m->rv * cr) >> 16), clamp_level((luma - m->gu * cb - m->gv * cr) >> 16),
                clamp_level((luma + m->bu * cb) >> 16)}};
  return rgb;
}

FUNCTION int32_t tap(const Axis *a, int32_t position, int32_t i) {
  return AT(const int32_t, a->taps + 4 * ((uint64_t)position * a->stride + i));
}

enum { PILLOW_BITS = 22, PILLOW_HALF = 1 << 21 };

// resample_lines is the first of Pillow's two passes.
KERNEL(resample_lines) {
  const Picture p = JOB(Picture);
  const Axis along = p.passes == Y_FIRST ? p.y : p.x;
  EACH_IN_BLOCK(i, p.line_count * along.count) {
    int32_t at = i % along.count, line = p.first_line + i / along.count, first = tap(&along, at, 0), count = tap(&along, at, 1);
    Pixel sum = {{PILLOW_HALF, PILLOW_HALF, PILLOW_HALF}};
    for (int32_t k = 0; k < count; k++) {
      Pixel v = read_pixel(&p, p.passes == Y_FIRST ? line : first + k, p.passes == Y_FIRST ? first + k : line);
      int32_t weight = tap(&along, at, 2 + k);
      for (int c = 0; c < 3; c++) sum.c[c] += v.c[c] * weight;
    }
    uint32_t packed = 0;
    for (int c = 0; c < 3; c++) packed |= (uint32_t)clamp_level(sum.c[c] >> PILLOW_BITS) << 8 * c;
    AT(uint32_t, p.lines + 4 * (uint64_t)i) = packed;
  }
}

FUNCTION Pixel resample_across(const Picture *p, int32_t x, int32_t y) {
  const Axis across = p->passes == Y_FIRST ? p->x : p->y;
  int32_t length = p->passes == Y_FIRST ? p->y.count : p->x.count, at = p->passes == Y_FIRST ? y : x, line = p->passes == Y_FIRST ? x : y;
  int32_t first = tap(&across, line, 0) - p->first_line, count = tap(&across, line, 1);
  Pixel sum = {{PILLOW_HALF, PILLOW_HALF, PILLOW_HALF}};
  for (int32_t k = 0; k < count; k++) {
    uint32_t packed = AT(const uint32_t, p->lines + 4 * ((uint64_t)(first + k) * length + at));
    int32_t weight = tap(&across, line, 2 + k);
    for (int c = 0; c < 3; c++) sum.c[c] += (int32_t)(packed >> 8 * c & 255) * weight;
  }
  for (int c = 0; c < 3; c++) sum.c[c] = clamp_level(sum.c[c] >> PILLOW_BITS);
  return sum;
}

// bilinear has weights of 11 bits, and drops bits where OpenCV does.
FUNCTION Pixel bilinear(const Picture *p, int32_t x, int32_t y) {
  int32_t left = tap(&p->x, x, 0), right = left + tap(&p->x, x, 1) - 1, top = tap(&p->y, y, 0), rows = tap(&p->y, y, 1);
  int32_t left_weight = tap(&p->x, x, 2), right_weight = tap(&p->x, x, 3);
  Pixel sum = {{2, 2, 2}};
  for (int32_t k = 0; k < rows; k++) {
    Pixel a = read_pixel(p, left, top + k), b = read_pixel(p, right, top + k);
    int32_t weight = tap(&p->y, y, 2 + k);
    for (int c = 0; c < 3; c++) sum.c[c] += weight * ((a.c[c] * left_weight + b.c[c] * right_weight) >> 4) >> 16;
  }
  for (int c = 0; c < 3; c++) sum.c[c] = clamp_level(sum.c[c] >> 2);
  return sum;
}

KERNEL(write_input) {
  const Picture p = JOB(Picture);
  EACH_IN_BLOCK(i, p.x.size * p.y.size) {
    int32_t x = (int32_t)(i % p.x.size) - p.x.start, y = (int32_t)(i / p.x.size) - p.y.start;
    Pixel v = {{p.padding[0], p.padding[1], p.padding[2]}};
    if (x >= 0 && x < p.x.count && y >= 0 && y < p.y.count) v = p.passes == ONE_PASS ? bilinear(&p, x, y) : resample_across(&p, x, y);
    for (int c = 0; c < 3; c++) {
      uint32_t value = AT(const uint32_t, p.values + 4 * (256 * c + v.c[c]));
      uint64_t at = p.output + ((uint64_t)i * p.pixel_step + p.channel_offsets[c]) * p.element_size;
      if (p.element_size == 4) AT(uint32_t, at) = value;
      else if (p.element_size == 2) AT(uint16_t, at) = (uint16_t)value;
      else AT(uint8_t, at) = (uint8_t)value;
    }
  }
}

// From a model's output to classes and boxes

enum { CLASSES, YOLOV5, YOLOV8, DETR };

// View is a matrix of float32 or float16, with a row for each candidate.
typedef struct {
  uint64_t address;
  int32_t row_step, column_step, element_size, unused;
} View;

typedef struct {
  float box[4], score;
  int32_t label;
} Candidate;

// Summary comes before the candidates that are kept.
typedef struct {
  int32_t count, invalid;
  float exp_sum; // for CLASSES: of each score less the best
  int32_t unused;
} Summary;

typedef struct {
  View scores, boxes;
  uint64_t candidates, keys, results; // room for count Candidates, count uint64s, and a Summary and limit Candidates
  int32_t layout, count, classes, limit;
  float min_score, max_score, max_overlap;
  int32_t across_classes;
} Selection;

FUNCTION float load(const View *v, uint32_t row, int32_t column) {
  uint64_t at = v->address + ((uint64_t)row * v->row_step + (uint64_t)column * v->column_step) * v->element_size;
  if (v->element_size == 4) return AT(const float, at);
  uint32_t half = AT(const uint16_t, at), magnitude = (half & 0x7fff) << 13;
  float f = (half & 0x7c00) == 0x7c00 ? __uint_as_float(magnitude | 0x7f800000) : __uint_as_float(magnitude) * __uint_as_float(0x77800000);
  return half & 0x8000 ? -f : f;
}

#define CANDIDATE(s, i) AT(Candidate, (s).candidates + (uint64_t)(i) * sizeof(Candidate))
#define KEY(s, i) AT(uint64_t, (s).keys + 8 * (uint64_t)(i))

// score_candidates gives each candidate its best class and its corners. A NaN anywhere ends up in the score.
KERNEL(score_candidates) {
  const Selection s = JOB(Selection);
  EACH_IN_BLOCK(i, s.count) {
    int32_t first = s.layout == YOLOV5 ? 5 : s.layout == YOLOV8 ? 4 : 0;
    Candidate c = {{0, 0, 0, 0}, load(&s.scores, i, first), s.layout == CLASSES ? (int32_t)i : 0};
    for (int32_t k = 1; k < s.classes; k++) {
      float score = load(&s.scores, i, first + k);
      if (score > c.score || score != score) c.score = score, c.label = k;
    }
    if (s.layout == YOLOV5) c.score *= load(&s.scores, i, 4);
    if (s.layout == DETR) { // One more class follows, which means no object.
      float sum = 0;
      for (int32_t k = 0; k <= s.classes; k++) sum += expf(load(&s.scores, i, k) - c.score);
      c.score = 1 / sum;
    }
    for (int k = 0; k < 2 && s.layout != CLASSES; k++) {
      float middle = load(&s.boxes, i, k), half = load(&s.boxes, i, 2 + k) / 2;
      c.box[k] = middle - half;
      c.box[2 + k] = middle + half;
      if (c.box[k] != c.box[k]) c.score = c.box[k];
    }
    CANDIDATE(s, i) = c;
  }
}

// order_key rises with the score and, among equal scores, falls with the index. It is never 0.
FUNCTION uint64_t order_key(float score, uint32_t index) {
  uint32_t bits = __float_as_uint(score == 0 ? 0 : score);
  return (uint64_t)(bits >> 31 ? ~bits : bits | 0x80000000) << 32 | (uint32_t)~index;
}

FUNCTION int suppresses(const Selection *s, const Candidate *a, const Candidate *b) {
  if (a->label != b->label && !s->across_classes) return 0;
  float width = fmaxf(fminf(a->box[2], b->box[2]) - fmaxf(a->box[0], b->box[0]), 0);
  float height = fmaxf(fminf(a->box[3], b->box[3]) - fmaxf(a->box[1], b->box[1]), 0);
  float both = width * height;
  float areas = (a->box[2] - a->box[0]) * (a->box[3] - a->box[1]) + (b->box[2] - b->box[0]) * (b->box[3] - b->box[1]);
  return both / (areas - both) > s->max_overlap;
}

// select_best is greedy non-maximum suppression, in one block. Each round keeps the best candidate that is
// left, and the next one first drops those that overlap it.
KERNEL(select_best) {
  __shared__ uint64_t best[BLOCK];
  __shared__ float sums[BLOCK];
  __shared__ uint32_t listed, invalid;
  const Selection s = JOB(Selection);
  if (THREAD == 0) listed = invalid = 0;
  __syncthreads();
  for (uint32_t i = THREAD; i < (uint32_t)s.count; i += THREADS) {
    float score = CANDIDATE(s, i).score;
    if (!(score <= s.max_score)) atomicAdd(&invalid, 1u);
    else if (score > s.min_score) KEY(s, atomicAdd(&listed, 1u)) = order_key(score, i);
  }
  __syncthreads();

  Candidate kept = {{0, 0, 0, 0}, 0, 0};
  uint64_t kept_key = 0;
  float top = 0;
  int32_t count = 0;
  for (; count < s.limit; count++) {
    uint64_t mine = 0;
    for (uint32_t i = THREAD; i < listed; i += THREADS) {
      uint64_t key = KEY(s, i);
      if (key && count && (key == kept_key || (s.max_overlap < 1 && suppresses(&s, &kept, &CANDIDATE(s, (uint32_t)~key))))) KEY(s, i) = 0;
      else if (key > mine) mine = key;
    }
    best[THREAD] = mine;
    __syncthreads();
    for (uint32_t half = THREADS / 2; half; half /= 2) {
      if (THREAD < half && best[THREAD + half] > best[THREAD]) best[THREAD] = best[THREAD + half];
      __syncthreads();
    }
    kept_key = best[0];
    __syncthreads();
    if (!kept_key) break;
    kept = CANDIDATE(s, (uint32_t)~kept_key);
    if (!count) top = kept.score;
    if (THREAD == 0) AT(Candidate, s.results + sizeof(Summary) + count * sizeof(Candidate)) = kept;
  }

  float sum = 0;
  for (uint32_t i = THREAD; s.layout == CLASSES && i < (uint32_t)s.count; i += THREADS) sum += expf(CANDIDATE(s, i).score - top);
  sums[THREAD] = sum;
  __syncthreads();
  if (THREAD != 0) return;
  Summary summary = {count, (int32_t)invalid, 0, 0};
  for (uint32_t i = 0; i < THREADS; i++) summary.exp_sum += sums[i];
  AT(Summary, s.results) = summary;
}

// Reading a JPEG's coded data, to find damage

enum { COMPONENTS = 3, MAX_CODE_LENGTH = 16, BLOCK_LENGTH = 64, END_OF_BLOCK = 255 };

// Section has positions in bits. Its thread reads from first, and reports the valid units from start to stop.
typedef struct {
  uint32_t first, start, stop, end; // end is that of the restart interval
  uint32_t from, to, units, unused;
} Section;

typedef struct {
  uint64_t data, sections;
  uint32_t count, blocks, components, unused; // components has four bits for each of a unit's blocks
  uint8_t tables[2 * COMPONENTS][MAX_CODE_LENGTH + 256]; // for DC and then AC, as in the file
} Scan;

// look_up decodes the code that 16 bits start with. It gives the number of coefficients
// that this passes and, in the low byte, the length of code and value, or 0 for no valid code.
FUNCTION uint16_t look_up(const Scan *scan, uint32_t table, uint32_t bits, uint32_t max_length) {
  const uint8_t *t = scan->tables[table];
  for (uint32_t length = 1, first = 0, index = MAX_CODE_LENGTH; length <= max_length; length++) {
    uint32_t codes = t[length - 1], nth = (bits >> (MAX_CODE_LENGTH - length)) - first;
    if (nth < codes) {
      uint32_t symbol = t[index + nth], run = symbol >> 4, size = symbol & 15, is_ac = table & 1;
      if (run && (!is_ac || (!size && run != 15))) return 0;
      return (uint16_t)((is_ac && !symbol ? END_OF_BLOCK : run + 1) << 8 | (length + size));
    }
    first = (first + codes) << 1, index += codes;
  }
  return 0;
}

FUNCTION uint32_t big_endian(uint64_t address) {
  uint32_t v = AT(const uint32_t, address);
  return v << 24 | (v & 0xff00) << 8 | (v >> 8 & 0xff00) | v >> 24;
}

// A thread finds a code in a table of ENTRIES, by its first SHORT_BITS. Longer codes are the highest, so the
// last entries are for each value of 16 bits from FIRST_LONG on. Any other code counts as invalid, and is left to the CPU.
enum { SHORT_BITS = 11, FIRST_LONG = 0xfc00, ENTRIES = (1 << SHORT_BITS) + 0x10000 - FIRST_LONG };

// read_sections takes one code in each turn of its loop, which keeps the threads of a warp together.
KERNEL(read_sections) {
  __shared__ uint16_t codes[2 * COMPONENTS][ENTRIES];
  const Scan *scan = &JOB(Scan);
  const uint32_t blocks = scan->blocks, components = scan->components;
  if (blockIdx.x * BLOCK >= scan->count) return;
  for (uint32_t table = 0; table < 2 * COMPONENTS; table++)
    for (uint32_t i = THREAD; i < ENTRIES; i += THREADS)
      codes[table][i] = i >> SHORT_BITS ? look_up(scan, table, 0x10000 - ENTRIES + i, MAX_CODE_LENGTH)
                                        : look_up(scan, table, i << (MAX_CODE_LENGTH - SHORT_BITS), SHORT_BITS);
  __syncthreads();
  EACH_IN_BLOCK(i, scan->count) {
    Section s = AT(const Section, scan->sections + i * sizeof(Section));
    // The window has the word that pos is in, and the next. Loading them for each code would take most of the time.
    uint64_t word = scan->data + s.first / 32 * 4, window = (uint64_t)big_endian(word) << 32 | big_endian(word + 4);
    uint32_t counting = 0, block = 0, k = 0;
    for (uint32_t pos = s.first; pos <= s.end;) {
      if (!block && !k && pos >= s.start) {
        s.from = counting ? s.from : pos, s.to = pos, s.units += counting, counting = 1;
        if (pos >= s.stop) break;
      }
      uint32_t bits = (uint32_t)(window << pos % 32 >> 48), table = 2 * (components >> 4 * block & 15) + (k != 0);
      uint32_t code = codes[table][bits >= FIRST_LONG ? bits - (0x10000 - ENTRIES) : bits >> (MAX_CODE_LENGTH - SHORT_BITS)];
      uint32_t length = code ? code & 255 : 1;
      if (pos % 32 + length >= 32) word += 4, window = window << 32 | big_endian(word + 4);
      pos += length;
      k = code >> 8 == END_OF_BLOCK ? BLOCK_LENGTH : k + (code >> 8);
      if (!code || k > BLOCK_LENGTH) {
        if (counting) break;
        block = k = 0;
      }
      if (k == BLOCK_LENGTH) k = 0, block = block + 1 == blocks ? 0 : block + 1;
    }
    AT(Section, scan->sections + i * sizeof(Section)) = s;
  }
}
