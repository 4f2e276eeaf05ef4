/* Self-signed certificates for servers and clients on loopback, made by the openssl program. */
#ifndef TESTS_SUPPORT_CERTIFICATE_H
#define TESTS_SUPPORT_CERTIFICATE_H

typedef struct test_certificate {
    char path[128]; /* a PEM file with the certificate, and then its key */
} test_certificate;

/* `hosts` is a subjectAltName, such as "DNS:localhost,IP:127.0.0.1". A failure ends the program. */
test_certificate certificate_make(const char *directory, const char *name, const char *hosts);

#endif
