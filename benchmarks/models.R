# Times dredge or stepAIC on table.csv in a folder. Prints the seconds, and writes models.csv there:
# a 0 or 1 for each term, then the AIC. A column g is a grouping with a random intercept.
# Usage: Rscript models.R dredge|stepAIC FAMILY FOLDER N_FREE
arguments <- as.list(setNames(commandArgs(TRUE), c("call", "family", "folder", "n_free")))
for (package in c("survival", "MASS", "MuMIn", "lme4", "glmmTMB")) {
  is_there <- suppressWarnings(suppressMessages(require(package, character.only = TRUE)))
  if (!is_there) quit(status = 3)
}
options(na.action = "na.fail", warn = -1)

rows <- read.csv(file.path(arguments$folder, "table.csv"), stringsAsFactors = TRUE)
terms <- setdiff(names(rows), c("y", "event", "g"))
# With fewer free terms than there are, half of the others are in every model and half in none.
n_free <- as.integer(arguments$n_free)
fixed <- head(terms, (length(terms) - n_free) %/% 2)
used <- c(head(terms, length(fixed) + n_free), if ("g" %in% names(rows)) "(1 | g)")
if (arguments$family == "ordinal") rows$y <- factor(rows$y)
largest <- reformulate(used, if (arguments$family == "cox") "Surv(y, event)" else "y")

fit <- switch(arguments$family,
  gaussian = bquote(lmer(.(largest), rows, REML = FALSE)),
  binomial = bquote(glmmTMB(.(largest), rows, binomial)),
  poisson = bquote(glmmTMB(.(largest), rows, poisson)),
  negative_binomial = bquote(glmmTMB(.(largest), rows, nbinom2)),
  cox = bquote(coxph(.(largest), rows)),
  ordinal = bquote(polr(.(largest), rows)),
  beta = bquote(glmmTMB(.(largest), rows, beta_family)),
  tweedie = bquote(
    glmmTMB(.(largest), rows, tweedie, start = list(psi = 0), map = list(psi = factor(NA)))
  ),
  zero_inflated_poisson = bquote(glmmTMB(.(largest), rows, poisson, ziformula = ~1)),
  zero_inflated_negative_binomial = bquote(glmmTMB(.(largest), rows, nbinom2, ziformula = ~1))
)
labels <- function(terms) if (fit[[1]] == "glmmTMB") sprintf("cond(%s)", terms) else terms

full <- suppressMessages(eval(fit)) # outside dredge's time, which may be scaled up
run <- list(
  dredge = function() {
    table <- suppressMessages(dredge(full, rank = "AIC", fixed = labels(fixed)))
    holds <- function(label) if (label %in% names(table)) 1 * !is.na(table[[label]]) else 0
    data.frame(lapply(labels(terms), holds), table$AIC)
  },
  stepAIC = function() {
    best <- stepAIC(eval(fit), direction = "both", trace = 0)
    data.frame(t(1 * (terms %in% attr(terms(best), "term.labels"))), AIC(best))
  }
)[[arguments$call]]

seconds <- c()
while (sum(seconds) < 1 && length(seconds) < 20) {
  seconds <- c(seconds, system.time(models <- run())[["user.self"]])
}
write.csv(models, file.path(arguments$folder, "models.csv"), row.names = FALSE)
cat(min(seconds), "\n")
