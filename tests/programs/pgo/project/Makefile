# A project as users have them: a default for CFLAGS, -Werror, and a static library.
CFLAGS ?= -O2

app: main.o libfilter.a
	$(CC) $(LDFLAGS) $^ -o $@

libfilter.a: filter.o
	$(AR) rc $@ $^

%.o: %.c
	$(CC) $(CFLAGS) -Wall -Werror -c $< -o $@
