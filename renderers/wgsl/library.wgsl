// Always 0, but read from the arguments, so that no compiler can see through what is mixed with it.
var<private> hidden_zero: u32;

// x, which the compiler may not regroup or contract with what uses it.
fn rounded(x: f32) -> f32 { return bitcast<f32>(bitcast<u32>(x) ^ hidden_zero); }

fn infinity() -> f32 { return bitcast<f32>(0x7f800000u | hidden_zero); }

fn nan() -> f32 { return bitcast<f32>(0x7fc00000u | hidden_zero); }

fn is_nan(x: f32) -> bool { return (bitcast<u32>(x) & 0x7fffffffu) > 0x7f800000u; }

fn is_finite(x: f32) -> bool { return (bitcast<u32>(x) & 0x7fffffffu) < 0x7f800000u; }

// Some drivers negate by subtracting from zero, which loses the sign of a zero.
fn negative(x: f32) -> f32 { return bitcast<f32>(bitcast<u32>(x) ^ 0x80000000u); }

// fma as if it rounded once: the product's error comes from factors of 12 bits, and the sum's from Knuth's two-sum.
fn fused(a: f32, b: f32, c: f32) -> f32 {
  let high = bitcast<vec2f>(bitcast<vec2u>(vec2f(a, b)) & vec2u(0xfffff000u));
  let low = vec2f(rounded(a), rounded(b)) - high;
  let product = rounded(a * b);
  let excess = rounded(rounded(high.x * high.y) - product);
  let error = rounded(rounded(rounded(excess + high.x * low.y) + low.x * high.y) + low.x * low.y);
  let addend = rounded(c);
  let total = rounded(product + addend);
  let part = rounded(total - product);
  let lost = rounded(product - rounded(total - part)) + rounded(addend - part);
  let correction = rounded(rounded(lost) + error);
  return select(total, total + correction, is_finite(correction) && correction != 0.0);
}

// The upper 32 bits of the product.
fn multiply_high(a: u32, b: u32) -> u32 {
  let lower = (a >> 16u) * (b & 0xffffu) + (((a & 0xffffu) * (b & 0xffffu)) >> 16u);
  let middle = (a & 0xffffu) * (b >> 16u) + (lower & 0xffffu);
  return (a >> 16u) * (b >> 16u) + (lower >> 16u) + (middle >> 16u);
}

// A 64-bit integer, signed or not: x is the low word, and y the high one.
alias wide = vec2u;

fn wide_from_i32(x: i32) -> wide { return bitcast<wide>(vec2i(x, x >> 31u)); }

fn wide_add(a: wide, b: wide) -> wide { return a + b + wide(0u, u32(a.x + b.x < a.x)); }

fn wide_subtract(a: wide, b: wide) -> wide { return a - b - wide(0u, u32(a.x < b.x)); }

fn wide_negative(a: wide) -> wide { return wide_subtract(wide(), a); }

fn wide_multiply(a: wide, b: wide) -> wide { return wide(a.x * b.x, multiply_high(a.x, b.x) + a.x * b.y + a.y * b.x); }

fn wide_equal(a: wide, b: wide) -> bool { return all(a == b); }

fn wide_less_u64(a: wide, b: wide) -> bool { return select((a.y < b.y), (a.x < b.x), a.y == b.y); }

fn wide_less_i64(a: wide, b: wide) -> bool { return select((i32(a.y) < i32(b.y)), (a.x < b.x), a.y == b.y); }

fn wide_shift_left(a: wide, count: wide) -> wide {
  let by = count.x & 31u;
  return select(wide(a.x << by, (a.y << by) | ((a.x >> 1u) >> (31u - by))), wide(0u, a.x << by), count.x > 31u);
}

fn wide_shift_right_u64(a: wide, count: wide) -> wide {
  let by = count.x & 31u;
  return select(wide((a.x >> by) | ((a.y << 1u) << (31u - by)), a.y >> by), wide(a.y >> by, 0u), count.x > 31u);
}

fn wide_shift_right_i64(a: wide, count: wide) -> wide {
  let signs = wide(u32(i32(a.y) >> 31u));
  return wide_shift_right_u64(a ^ signs, count) ^ signs;
}

fn wide_negated_if(a: wide, negate: bool) -> wide { return select(a, wide_negative(a), negate); }

fn wide_magnitude(a: wide) -> wide { return wide_negated_if(a, i32(a.y) < 0); }

// The leading 32 bits, with the last one set if any after them is, round as the whole number does.
fn f32_from_u64(a: wide) -> f32 {
  let spare = countLeadingZeros(a.y);
  let leading = wide_shift_left(a, wide(spare, 0u));
  return f32(leading.y | u32(leading.x != 0u)) * bitcast<f32>((159u - spare) << 23u);
}

fn f32_from_i64(a: wide) -> f32 { return f32_from_u64(wide_magnitude(a)) * select(1.0f, -1.0f, i32(a.y) < 0); }

fn wide_from_f32(x: f32) -> wide {
  let high = floor(abs(x) * 0x1p-32f);
  return wide_negated_if(wide(u32(abs(x) - high * 0x1p32f), u32(high)), x < 0.0);
}

struct Division { quotient: wide, rest: wide }

// Takes off a float's estimate of the quotient, which is never too high, and is right to 19 bits.
fn wide_divide_further(so_far: Division, divisor: wide) -> Division {
  let more = wide_from_f32(f32_from_u64(so_far.rest) / f32_from_u64(divisor) * 0x1.ffffep-1f);
  return Division(wide_add(so_far.quotient, more), wide_subtract(so_far.rest, wide_multiply(more, divisor)));
}

fn wide_divide(a: wide, b: wide) -> Division {
  if ((a.y | b.y) == 0u) { return Division(wide(a.x / b.x, 0u), wide(a.x % b.x, 0u)); }
  let rough = wide_divide_further(wide_divide_further(Division(wide(), a), b), b);
  let near = wide_divide_further(wide_divide_further(rough, b), b);
  if (wide_less_u64(near.rest, b)) { return near; }
  return Division(wide_add(near.quotient, wide(1u, 0u)), wide_subtract(near.rest, b));
}

fn wide_quotient_u64(a: wide, b: wide) -> wide { return wide_divide(a, b).quotient; }

fn wide_modulo_u64(a: wide, b: wide) -> wide { return wide_divide(a, b).rest; }

fn wide_quotient_i64(a: wide, b: wide) -> wide {
  return wide_negated_if(wide_divide(wide_magnitude(a), wide_magnitude(b)).quotient, i32(a.y ^ b.y) < 0);
}

fn wide_modulo_i64(a: wide, b: wide) -> wide {
  return wide_negated_if(wide_divide(wide_magnitude(a), wide_magnitude(b)).rest, i32(a.y) < 0);
}

// Vulkan leaves the remainder of a negative number undefined.
fn modulo_i32(a: i32, b: i32) -> i32 { return a - a / b * b; }

// The integer m and the exponent e for which |x| = m 2^(e - 150).
fn unpacked(x: f32) -> vec2u {
  let field = (bitcast<u32>(x) >> 23u) & 0xffu;
  return vec2u((bitcast<u32>(x) & 0x7fffffu) | (min(field, 1u) << 23u), max(field, 1u));
}

// x is a remainder, which is still to be doubled y times modulo z. This does up to 8 of them.
fn doubled_8(at: vec3u) -> vec3u { return vec3u((at.x << min(at.y, 8u)) % at.z, at.y - min(at.y, 8u), at.z); }

fn doubled_48(at: vec3u) -> vec3u { return doubled_8(doubled_8(doubled_8(doubled_8(doubled_8(doubled_8(at)))))); }

// C's fmod, exactly, by long division of the significands.
fn exact_fmod(a: f32, b: f32) -> f32 {
  if (!is_finite(a) || is_nan(b) || b == 0.0) { return nan(); }
  if (abs(a) < abs(b)) { return a; }
  let divisor = unpacked(b);
  var at = doubled_8(vec3u(unpacked(a) - vec2u(0u, divisor.y), divisor.x));
  if (at.y > 0u) { at = doubled_48(doubled_48(doubled_48(doubled_48(doubled_48(doubled_48(at)))))); }
  let rest = rounded(f32(at.x) * 0x1p-23f) * bitcast<f32>(divisor.y << 23u);
  return bitcast<f32>(bitcast<u32>(rest) | (bitcast<u32>(a) & 0x80000000u));
}

// The sine and cosine of a number past 2^18, reduced with the 96 bits of 2 / pi that matter at its exponent.
fn far_sine_and_cosine(x: f32) -> vec2f {
  if (!is_finite(x)) { return vec2f(nan()); }
  var table = array(0u, 0xa2f9836eu, 0x4e441529u, 0xfc2757d1u, 0xf534ddc0u, 0xdb629599u, 0x3c439041u, 0xfe5163abu);
  let number = unpacked(x);
  let word = (number.y - 120u) / 32u;
  let by = vec3u((number.y - 120u) % 32u);
  let upper = vec3u(table[word], table[word + 1u], table[word + 2u]);
  let bits = (upper << by) | ((vec3u(upper.yz, table[word + 3u]) >> vec3u(1u)) >> (31u - by));
  let turn = wide_add(wide_multiply(bits.yx, wide(number.x, 0u)), wide(multiply_high(bits.z, number.x), 0u));
  let quarters = (turn.y + 0x20000000u) >> 30u;
  let r = f32_from_i64(turn - wide(0u, quarters << 30u)) * 0x1.921fb6p-62f;
  let s = r * r;
  let sine = r + r * s * (-1.0 / 6 + s * (1.0 / 120 + s * (-1.0 / 5040 + s / 362880)));
  let cosine = 1 + s * (-0.5 + s * (1.0 / 24 + s * (-1.0 / 720 + s * (1.0 / 40320 - s / 3628800))));
  let both = select(vec2f(sine, cosine), vec2f(cosine, -sine), (quarters & 1u) != 0u);
  return select(both, -both, quarters > 1u) * vec2f(sign(x), 1.0);
}

fn far_sin(is_far: bool, near: f32, x: f32) -> f32 {
  if (is_far) { return far_sine_and_cosine(x).x; }
  return near;
}

fn far_cos(is_far: bool, near: f32, x: f32) -> f32 {
  if (is_far) { return far_sine_and_cosine(x).y; }
  return near;
}

fn far_tan(is_far: bool, near: f32, x: f32) -> f32 {
  if (!is_far) { return near; }
  let both = far_sine_and_cosine(x);
  return both.x / both.y;
}
