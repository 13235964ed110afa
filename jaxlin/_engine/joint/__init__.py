"""Problems whose loss ties the classes together: softmax and Crammer–Singer."""
