"""What the compiled code is written with: the compiler, pointers, SIMD lanes and threads."""
