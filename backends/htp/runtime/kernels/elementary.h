/* The rarer elementary functions, an element at a time, with C's special cases. Hexagon has no libm to take them from.
 */
#ifndef QK_ELEMENTARY_H
#define QK_ELEMENTARY_H

float qk_sin(float x);
float qk_cos(float x);
float qk_atan(float x);
float qk_power(float base, float exponent);
float qk_fmod(float x, float divisor);

#endif
