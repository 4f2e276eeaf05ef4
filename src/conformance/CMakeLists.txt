xfetch_add_library(conformance
    DESCRIPTION "Checks a backend of xfetch against its contract"
    SOURCES leases.c operations.c optional.c races.c route.c run.c storage.c timing.c trial.c)
