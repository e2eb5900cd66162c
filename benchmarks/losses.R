# glmnet and quantreg for losses.py. Each line of input is a tolerance, and is answered by a time.

arguments <- commandArgs(TRUE)
names(arguments) <- c("name", "folder", "loss", "penalty", "n", "p")
read <- function(name) {
  path <- file.path(arguments["folder"], name)
  readBin(path, "double", file.size(path) / 8)
}
n <- as.integer(arguments["n"])
X <- if (file.exists(file.path(arguments["folder"], "rows"))) {
  Matrix::sparseMatrix(read("rows"), p = read("starts"), x = read("X"), index1 = FALSE,
                       dims = c(n, as.integer(arguments["p"])))
} else {
  matrix(read("X"), n)
}
y <- drop(matrix(read("y"), n))
if (arguments["loss"] == "cox") colnames(y) <- c("time", "status")
lams <- read("lams")

# Each returns a function that lays out its answer, which is not timed.
glmnet <- function(lams, tol) {
  loss <- arguments[["loss"]]
  if (loss %in% c("gamma", "tweedie")) {  # these run Newton's method in R, to its own tolerance
    glmnet::glmnet.control(epsnr = if (tol > 0) tol else 1e-6, mxitnr = if (tol > 0) 1000 else 25)
  }
  model <- glmnet::glmnet(
    X, y, switch(loss, logistic = "binomial", gamma = Gamma(link = "log"),
                 squared = if (is.matrix(y)) "mgaussian" else "gaussian",
                 tweedie = statmod::tweedie(var.power = 1.5, link.power = 0), loss),
    lambda = lams / n / if (loss == "squared") 2 else 1, standardize = FALSE,
    type.multinomial = if (arguments["penalty"] == "lasso") "ungrouped" else "grouped",
    thresh = if (tol > 0) tol else 1e-7, maxit = if (tol > 0) 1e8 else 1e5
  )
  function() {
    columns <- if (is.list(model$beta)) coef(model) else list(coef(model))
    if (loss == "cox") columns <- list(rbind(0, coef(model)))
    intercept_last <- function(column) as.matrix(column)[c(2:nrow(column), 1), ]
    aperm(sapply(columns, intercept_last, simplify = "array"), c(3, 1, 2))
  }
}

quantreg <- function(lams, tol) {
  with_ones <- cbind(X, 1)
  answer <- sapply(lams, function(lam) {
    weights <- c(rep(2 * lam, ncol(X)), 0)
    quantreg::rq.fit.lasso(with_ones, y, lambda = weights, eps = if (tol > 0) tol else 1e-6)$coefficients
  })
  function() answer
}

peer <- get(arguments[["name"]])
invisible(peer(lams[2:3], 0))
cat("ready\n")
flush(stdout())
requests <- file("stdin", "r")
while (length(line <- readLines(requests, 1))) {
  spent <- system.time(answer <- peer(lams, as.numeric(line)), gcFirst = FALSE)
  cat("solved\n")
  flush(stdout())
  writeBin(as.vector(answer()), file.path(arguments["folder"], "answer"))
  cat(spent[["user.self"]] + spent[["sys.self"]], "\n", sep = "")
  flush(stdout())
}
