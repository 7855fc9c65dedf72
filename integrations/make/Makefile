CFLAGS ?= -O2 -g
RBOLT ?= rbolt
VPATH = ..

primes: primes.linked
	$(RBOLT) $< -o $@ --train '{} 100000 > /dev/null'

primes.linked: primes.c
	$(CC) $(CFLAGS) $(LDFLAGS) $< -o $@

.PHONY: clean
clean:
	$(RM) primes primes.linked
