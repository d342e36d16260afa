#ifndef QK_SERVE_H
#define QK_SERVE_H

/* Answers the link's packets (see qk_messages.h) until the other end of the socket closes. Returns an exit status. */
int qk_serve(int socket);

#endif
