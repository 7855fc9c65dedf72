cmake_minimum_required(VERSION 3.18)
project(primes C)
include(Rbolt.cmake)

add_executable(primes ../primes.c)
rbolt_optimize(primes TRAIN "{} 1000; {} 100000 > /dev/null")
install(TARGETS primes)
